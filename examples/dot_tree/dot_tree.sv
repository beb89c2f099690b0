// d = ((a0 b0 + a1 b1) + (a2 b2 + a3 b3)) + c, with every step rounded to FP32 and subnormals flushed to zero.
// The latency is 4 enabled cycles. Nothing feeds back, so the pipeline needs no reset.
module dot_tree (
    input  logic        clk,
    input  logic        enable,  // Low stalls every stage.
    input  logic [ 1:0] fmt,     // 1 is FP16 and 2 is BF16. The reserved codes act as FP16.
    input  logic [15:0] a[4],
    input  logic [15:0] b[4],
    input  logic [31:0] c,
    output logic [31:0] d
);
  localparam logic [1:0] FMT_BF16 = 2'd2;

  logic [31:0] product[4], pair[2], total;
  logic [31:0] c_s1, c_s2, c_s3;

  for (genvar i = 0; i < 4; i++) begin : g_mul
    float_mul u_mul (.clk, .enable, .bf16(fmt == FMT_BF16), .x(a[i]), .y(b[i]), .product(product[i]));
  end

  float_add u_low (.clk, .enable, .x(product[0]), .y(product[1]), .sum(pair[0]));
  float_add u_high (.clk, .enable, .x(product[2]), .y(product[3]), .sum(pair[1]));
  float_add u_total (.clk, .enable, .x(pair[0]), .y(pair[1]), .sum(total));
  float_add u_last (.clk, .enable, .x(total), .y(c_s3), .sum(d));

  always_ff @(posedge clk) if (enable) {c_s3, c_s2, c_s1} <= {c_s2, c_s1, c};
endmodule
