// Logs the accelerator's probe to the file of +monitor=PATH, for bishop_sim.monitor to read.
// The struct mirrors bishop_hw.gateware.accelerator.PROBE, highest field first.
module monitor (
    input clk, rst,
    input struct packed {
      logic [14:0][31:0] counters;
      logic [511:0] spikes;
      logic [15:0] spikes_address;
      logic spikes_valid, retire, running;
    } probe
);
  string path;
  int log = 0;
  logic was_running = 0;
  longint cycle = 0;

  initial if ($value$plusargs("monitor=%s", path)) log = $fopen(path, "w");

  always @(posedge clk) cycle <= cycle + 1;

  always @(posedge clk)
    if (log != 0 && !rst) begin
      was_running <= probe.running;
      if (probe.spikes_valid)
        $fdisplay(log, "spikes %0h %0h %0d", probe.spikes_address, probe.spikes, cycle);
      if (probe.retire) $fdisplay(log, "retire %0h %0d", probe.counters, cycle);
      if (was_running && !probe.running) begin
        $fdisplay(log, "end");
        $fflush(log);
      end
    end
endmodule
