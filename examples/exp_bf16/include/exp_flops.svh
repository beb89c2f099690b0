// Every register has an asynchronous reset to zero. A module that uses these macros needs clk_i and rst_ni.
`ifndef EXP_FLOPS_SVH
`define EXP_FLOPS_SVH

`define EXP_FF_LOAD(q, d, load) \
  always_ff @(posedge clk_i or negedge rst_ni) begin \
    if (!rst_ni) q <= '0; \
    else if (load) q <= (d); \
  end

`define EXP_FF(q, d) \
  always_ff @(posedge clk_i or negedge rst_ni) begin \
    if (!rst_ni) q <= '0; \
    else q <= (d); \
  end

`endif
