// A first check of @NAME@ that needs no program; `bishop export` writes a bench that runs one.
// It reads the core's identity, and starts a run on a memory that answers with errors.
module bench;
  reg aclk = 0, aresetn = 0;
  always #5 aclk = !aclk;

  reg [6:0] address = 0;
  reg [31:0] value = 0;
  reg writing = 0, reading = 0;
  wire [31:0] answer;
  wire written, asked, answered, irq;

  reg [8:0] owed = 0;
  wire [7:0] arlen;
  wire arvalid, rready;
  always @(posedge aclk)
    if (!aresetn) owed <= 0;
    else if (owed == 0) owed <= arvalid ? arlen + 9'd1 : 9'd0;
    else if (rready) owed <= owed - 9'd1;

  @NAME@ core (
      .aclk(aclk), .aresetn(aresetn), .irq(irq),
      .s_axil_awaddr(address), .s_axil_awvalid(writing), .s_axil_awready(written),
      .s_axil_wdata(value), .s_axil_wstrb(4'hF), .s_axil_wvalid(writing), .s_axil_bready(1'b1),
      .s_axil_araddr(address), .s_axil_arvalid(reading), .s_axil_arready(asked),
      .s_axil_rdata(answer), .s_axil_rvalid(answered), .s_axil_rready(1'b1),
      .m_axi_arvalid(arvalid), .m_axi_arlen(arlen), .m_axi_arready(owed == 0),
      .m_axi_rvalid(owed != 0), .m_axi_rlast(owed == 1), .m_axi_rready(rready),
      .m_axi_rresp(2'b11), .m_axi_rdata(@AXI_BITS@'d0), .m_axi_rid(1'b0),
      .m_axi_awready(1'b0), .m_axi_wready(1'b0),
      .m_axi_bvalid(1'b0), .m_axi_bresp(2'b00), .m_axi_bid(1'b0)
  );

  task write_register(input [6:0] offset, input [31:0] data);
    begin
      {address, value, writing} = {offset, data, 1'b1};
      while (!written) @(negedge aclk);
      @(negedge aclk) writing = 0;
    end
  endtask

  task expect_register(input [6:0] offset, input [31:0] wanted);
    begin
      {address, reading} = {offset, 1'b1};
      while (!asked) @(negedge aclk);
      @(negedge aclk) reading = 0;
      while (!answered) @(negedge aclk);
      if (answer !== wanted) $fatal(1, "FAIL: offset %h reads %h, not %h", offset, answer, wanted);
    end
  endtask

  initial begin
    repeat (5) @(negedge aclk);
    aresetn = 1;
    expect_register(@IDENTITY@, 32'h@IDENTITY_VALUE@);
    expect_register(@FINGERPRINT_REGISTER@, 32'h@FINGERPRINT@);
    write_register(@INTERRUPT_ENABLE@, 1);
    write_register(@SIZE@, 1024);
    write_register(@START@, 1);
    while (!irq) @(negedge aclk);
    expect_register(@STATUS@, @FAILED@);
    $display("PASS");
    $finish;
  end

  initial #100000 $fatal(1, "FAIL: the core did not answer");
endmodule
