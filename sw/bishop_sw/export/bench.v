// Runs the exported samples on the core, and checks every logit. Verilog-2005.
// Start it in the folder that holds the .hex files. +stalls=N stalls memory N% of the time.
module bench;
  localparam BITS = %%config_bus_bits, BYTES = BITS / 8;
  localparam [31:0] BASE = 32'h4000_0FE0;  // near a 4 KB boundary
  localparam SAMPLES = %%samples, BATCH = %%batch, RUNS = (SAMPLES + BATCH - 1) / BATCH;
  localparam CLASSES = %%output_classes, INPUT_WORDS = %%input_bytes / BYTES;

  reg aclk = 0, aresetn = 0;
  always #5 aclk = !aclk;

  // The host.
  reg [6:0] address = 0;
  reg [31:0] value = 0;
  reg writing = 0, reading = 0;
  wire [31:0] answer;
  wire written, read, answered, irq;

  task write_register(input [6:0] offset, input [31:0] word);
    begin
      {address, value, writing} = {offset, word, 1'b1};
      @(negedge aclk) while (!written) @(negedge aclk);
      @(negedge aclk) writing = 0;
    end
  endtask

  task read_register(input [6:0] offset, output [31:0] word);
    begin
      {address, reading} = {offset, 1'b1};
      @(negedge aclk) while (!read) @(negedge aclk);
      @(negedge aclk) reading = 0;
      while (!answered) @(negedge aclk);
      word = answer;
    end
  endtask

  // The memory. It serves one burst at a time in each direction.
  reg [BITS-1:0] memory[0:%%memory_bytes/BYTES-1];
  wire [31:0] araddr, awaddr;
  wire [7:0] arlen;
  wire [BITS-1:0] wdata;
  wire [BYTES-1:0] wstrb;
  wire arvalid, awvalid, wvalid, wlast, rready, bready;
  reg [BITS-1:0] rdata = 0;
  reg [31:0] read_index = 0, write_index = 0;
  reg [8:0] unread = 0;
  reg rvalid = 0, rlast = 0, bvalid = 0, receiving = 0, goes = 0;
  integer stalls = 0;
  wire arready = goes && unread == 0;
  wire awready = goes && !receiving && !bvalid;
  wire wready = goes && receiving;

  always @(posedge aclk)
    if (aresetn) begin
      goes <= {$random} % 100 >= stalls;
      if (arvalid && arready) {read_index, unread} <= {(araddr - BASE) / BYTES, arlen + 9'd1};
      if (rready) rvalid <= 0;
      if (goes && unread != 0 && (rready || !rvalid)) begin
        {rvalid, rlast, rdata} <= {1'b1, unread == 1, memory[read_index]};
        read_index <= read_index + 1;
        unread <= unread - 1;
      end

      if (awvalid && awready) {write_index, receiving} <= {(awaddr - BASE) / BYTES, 1'b1};
      if (bready) bvalid <= 0;
      if (wvalid && wready) begin
        if (&wstrb) memory[write_index] <= wdata;
        write_index <= write_index + 1;
        if (wlast) {receiving, bvalid} <= 2'b01;
      end
    end

  %%top core (
      .aclk(aclk), .aresetn(aresetn), .irq(irq),
      .s_axil_awaddr(address), .s_axil_awvalid(writing), .s_axil_awready(written),
      .s_axil_wdata(value), .s_axil_wstrb(4'hF), .s_axil_wvalid(writing), .s_axil_bready(1'b1),
      .s_axil_araddr(address), .s_axil_arvalid(reading), .s_axil_arready(read),
      .s_axil_rdata(answer), .s_axil_rvalid(answered), .s_axil_rready(1'b1),
      .m_axi_awaddr(awaddr), .m_axi_awvalid(awvalid), .m_axi_awready(awready),
      .m_axi_wdata(wdata), .m_axi_wstrb(wstrb), .m_axi_wlast(wlast),
      .m_axi_wvalid(wvalid), .m_axi_wready(wready),
      .m_axi_bid(1'b0), .m_axi_bresp(2'b00), .m_axi_bvalid(bvalid), .m_axi_bready(bready),
      .m_axi_araddr(araddr), .m_axi_arlen(arlen), .m_axi_arvalid(arvalid), .m_axi_arready(arready),
      .m_axi_rid(1'b0), .m_axi_rdata(rdata), .m_axi_rresp(2'b00), .m_axi_rlast(rlast),
      .m_axi_rvalid(rvalid), .m_axi_rready(rready)
  );

  // The test.
  reg [BITS-1:0] inputs[0:RUNS*INPUT_WORDS-1];
  reg [15:0] logits[0:SAMPLES*CLASSES-1];
  reg [15:0] logit;
  reg [31:0] identity, fingerprint, status, cycles;
  reg [63:0] waited;
  integer run, n, label, offset, wrong = 0;

  task finish(input passed);
    begin
      if (passed) $display("PASS: %0d logits of %0d samples", SAMPLES * CLASSES, SAMPLES);
      else $display("FAIL");
`ifdef __ICARUS__
      $finish_and_return(!passed);
`else
      if (passed) $finish;
      else $stop;
`endif
    end
  endtask

  initial begin
    if (!$value$plusargs("stalls=%d", stalls)) stalls = 0;
    $readmemh("image.hex", memory, 0, %%image_bytes / BYTES - 1);
    $readmemh("inputs.hex", inputs);
    $readmemh("logits.hex", logits);
    repeat (4) @(negedge aclk);
    aresetn = 1;
    @(negedge aclk);
    if ({irq, written, read, answered, arvalid, awvalid, wvalid} !== 0) begin
      $display("The core's outputs are not idle after the reset");
      finish(0);
    end
    read_register(%%IDENTITY, identity);
    read_register(%%FINGERPRINT, fingerprint);
    if ({identity, fingerprint} !== {32'd%%identity, 32'd%%fingerprint}) begin
      $display("The core has identity %h and fingerprint %h, but the program needs %h and %h",
               identity, fingerprint, 32'd%%identity, 32'd%%fingerprint);
      $display("Use the core that was exported with the program");
      finish(0);
    end
    write_register(%%BASE, BASE);
    write_register(%%SIZE, %%memory_bytes);
    write_register(%%LOAD_ENTRY, %%load_entry);
    write_register(%%COMPUTE_ENTRY, %%compute_entry);
    write_register(%%STORE_ENTRY, %%store_entry);
    write_register(%%INTERRUPT_ENABLE, 1);

    for (run = 0; run < RUNS; run = run + 1) begin
      for (n = 0; n < INPUT_WORDS; n = n + 1)
        memory[%%input_offset/BYTES+n] = inputs[run*INPUT_WORDS+n];
      write_register(%%START, 1);
      for (waited = 0; irq === 0 && waited < 64'd%%cycle_limit; waited = waited + 1) @(negedge aclk);
      read_register(%%STATUS, status);
      read_register(%%CYCLES, cycles);
      $display("Run %0d: status %0d after %0d cycles", run, status, cycles);
      if (irq !== 1 || status !== %%DONE) finish(0);
      write_register(%%INTERRUPT, 1);

      for (n = run * BATCH; n < (run + 1) * BATCH && n < SAMPLES; n = n + 1)
        for (label = 0; label < CLASSES; label = label + 1) begin
          offset = %%output_offset + n % BATCH * %%output_sample_bytes + label * %%output_class_bytes;
          logit  = memory[offset/BYTES][offset%BYTES*8+:16];
          if (logit !== logits[n*CLASSES+label] || ^logit === 1'bx) begin
            wrong = wrong + 1;
            $display("Sample %0d, class %0d: the core gives %0d, and the golden model %0d", n, label,
                     $signed(logit), $signed(logits[n*CLASSES+label]));
          end
        end
    end
    finish(wrong == 0);
  end
endmodule
