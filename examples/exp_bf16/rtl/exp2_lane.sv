// One lane: with x = n + f and 0 <= f < 1, n is the result's exponent and 2^f is its significand.
`include "exp_flops.svh"

module exp2_lane #(
  parameter RomFile = ""
) (
  input  logic        clk_i,
  input  logic        rst_ni,
  input  logic [ 2:0] load_i,  // A stage loads only with a valid operand, so idle inputs toggle nothing.
  input  logic [15:0] x_i,
  output logic [15:0] y_o
);
  localparam int unsigned FracBits = `EXP_FRAC_BITS;  // The file list sets this.
  localparam int unsigned OffsetBits = FracBits - 5;
  localparam int unsigned FixedBits = 8 + FracBits;

  // Stage 1 turns x into two's complement fixed point. The largest operand, -64, has the exponent field 133.
  // A zero or a subnormal is shifted out altogether, so it gives 1 with no special case.
  logic [FixedBits-1:0] magnitude, fixed_d, fixed_q;

  assign magnitude = {2'b01, x_i[6:0], {(FracBits - 1) {1'b0}}} >> (8'd133 - x_i[14:7]);
  assign fixed_d = x_i[15] ? -magnitude : magnitude;

  `EXP_FF_LOAD(fixed_q, fixed_d, load_i[0])

  // Stage 2 follows the chord that the top five bits of f choose.
  logic [11:0] base;
  logic [7:0] slope, fraction_d, fraction_q, exponent_d, exponent_q;
  logic [OffsetBits+7:0] rise;

  exp2_rom #(
    .RomFile(RomFile)
  ) i_rom (
    .addr_i (fixed_q[OffsetBits+:5]),
    .base_o (base),
    .slope_o(slope)
  );

  assign rise = slope * fixed_q[OffsetBits-1:0];
  assign fraction_d = 8'((base + 12'(rise >> OffsetBits)) >> 4);  // Rounding needs only one extra bit.
  assign exponent_d = fixed_q[FracBits+:8] + 8'd127;

  `EXP_FF_LOAD(fraction_q, fraction_d, load_i[1])
  `EXP_FF_LOAD(exponent_q, exponent_d, load_i[1])

  // Stage 3 rounds to nearest. One adder spans both fields, so that a carry reaches the exponent.
  logic [14:0] rounded;

`ifdef EXP_DROP_ROUND_CARRY
  assign rounded = {exponent_q, fraction_q[7:1] + 7'(fraction_q[0])};  // This is the bug of buggy.f.
`else
  assign rounded = {exponent_q, fraction_q[7:1]} + 15'(fraction_q[0]);
`endif

  `EXP_FF_LOAD(y_o, {1'b0, rounded}, load_i[2])
endmodule
