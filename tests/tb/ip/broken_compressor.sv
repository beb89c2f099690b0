// The generated compressor, with 4 lanes of FP32, and one fault that +fault=NAME turns on.
// A fault of the protocol shows only while no beat moves, so that no scoreboard can report it first.
`timescale 1ns / 1ps

module broken_compressor (
    input logic clk, rst,
    input logic s_axis_tvalid, s_axis_tlast, m_axis_tready,
    input logic [135:0] s_axis_tdata,
    output logic s_axis_tready, m_axis_tvalid, m_axis_tlast,
    output logic [103:0] m_axis_tdata
);
  string fault;
  initial if (!$value$plusargs("fault=%s", fault)) fault = "none";

  logic ready, valid, last, was_reset = 0, stalled = 0;
  logic [103:0] data;
  int sent = 0;
  bit2rack_sparse_compressor inner (
      .clk, .rst, .s_axis_tvalid(s_axis_tvalid && s_axis_tready), .s_axis_tready(ready), .s_axis_tdata, .s_axis_tlast,
      .m_axis_tvalid(valid), .m_axis_tready, .m_axis_tdata(data), .m_axis_tlast(last)
  );

  always @(posedge clk) begin
    was_reset <= rst;
    stalled <= !rst && valid && !m_axis_tready;
    if (!rst && valid && m_axis_tready) sent <= sent + 1;
  end

  always @* begin
    {s_axis_tready, m_axis_tvalid, m_axis_tdata, m_axis_tlast} = {ready, valid, data, last};
    if (!m_axis_tready) begin
      if (fault == "valid_known" && !valid) m_axis_tvalid = 1'bx;
      if (fault == "payload_known") m_axis_tdata[101] = 1'bx;
      if (fault == "valid_holds" && stalled) m_axis_tvalid = 0;
      if (fault == "payload_stable") m_axis_tlast = !last;
      if (fault == "valid_low_after_reset" && was_reset) {m_axis_tvalid, m_axis_tdata, m_axis_tlast} = 1 << 105;
      if (fault == "padding_zero") m_axis_tdata[102] = 1;
    end
    if (fault == "ready_known" && !s_axis_tvalid) s_axis_tready = 1'bz;
    if (fault == "wrong_bit" && sent == 1500) m_axis_tdata[70] = !data[70];
    if (fault == "wrong_last" && sent == 7) m_axis_tlast = !last;
    if (fault == "lost_beats" && sent > 1900) m_axis_tvalid = 0;
    if (fault == "extra_beat" && sent == 0 && !rst && !was_reset && m_axis_tready) m_axis_tvalid = 1;
    if (fault == "stuck_input" && sent > 7) s_axis_tready = 0;
  end

`ifdef __ICARUS__
  bit2rack_sparse_compressor_checker stream_checks (.*);
`endif
endmodule
