// y = 2^x in BF16 to within 1 ulp, with a latency of 3 cycles and no back-pressure.
// It is right only for x from -64 to 16, and knows nothing of NaN or infinity.
`include "exp_flops.svh"

module exp_bf16 #(
  parameter RomFile = "exp2_rom.hex"
) (
  input  logic             clk_i,
  input  logic             rst_ni,
  input  logic             valid_i,
  input  logic [1:0][15:0] x_i,
  output logic             valid_o,
  output logic [1:0][15:0] y_o
);
  logic [2:0] valid_d, valid_q;

  assign valid_d = {valid_q[1:0], valid_i};
  assign valid_o = valid_q[2];

  `EXP_FF(valid_q, valid_d)

  for (genvar i = 0; i < 2; i++) begin : gen_lanes
    exp2_lane #(
      .RomFile(RomFile)
    ) i_lane (
      .clk_i,
      .rst_ni,
      .load_i(valid_d),
      .x_i   (x_i[i]),
      .y_o   (y_o[i])
    );
  end
endmodule
