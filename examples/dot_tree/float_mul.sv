// The FP32 product of two FP16 or two BF16 values, in one cycle. It has at most 22 bits, so it never needs rounding.
module float_mul (
    input  logic        clk,
    input  logic        enable,
    input  logic        bf16,
    input  logic [15:0] x,
    input  logic [15:0] y,
    output logic [31:0] product
);
  // Both formats fit in FP32's exponent field and ten bits of fraction.
  function automatic logic [17:0] widen(input logic [14:0] code, input logic is_bf16);
    if (is_bf16) return {code, 3'b0};
    if (code[14:10] == 5'h00) return '0;
    if (code[14:10] == 5'h1f) return {8'hff, code[9:0]};
    return {8'(code[14:10]) + 8'd112, code[9:0]};
  endfunction

  logic [7:0] x_exp, y_exp;
  logic [9:0] x_frac, y_frac;
  assign {x_exp, x_frac} = widen(x[14:0], bf16);
  assign {y_exp, y_frac} = widen(y[14:0], bf16);

  wire sign = x[15] ^ y[15];
  wire any_zero = x_exp == 0 || y_exp == 0;
  wire any_special = &x_exp || &y_exp;
  wire any_nan = (&x_exp && x_frac != 0) || (&y_exp && y_frac != 0);

  wire [21:0] raw = {1'b1, x_frac} * {1'b1, y_frac};
  wire [20:0] fraction = raw[21] ? raw[20:0] : {raw[19:0], 1'b0};
  wire signed [9:0] exponent = 10'(x_exp) + 10'(y_exp) + 10'(raw[21]) - 10'd127;

  always_ff @(posedge clk)
    if (enable) begin
      if (any_nan || (any_special && any_zero)) product <= 32'h7fc0_0000;
      else if (any_special || exponent >= 255) product <= {sign, 8'hff, 23'b0};
      else if (any_zero || exponent <= 0) product <= {sign, 31'b0};
      else product <= {sign, exponent[7:0], fraction, 2'b0};
    end
endmodule
