// The 32 chords of 2^f on [0, 1), without the leading one and in units of 2^-12.
// With t(i) = round(4096 * (2^(i / 32) - 1)), entry i is t(i) * 256 + t(i + 1) - t(i).
module exp2_rom #(
  parameter RomFile = ""
) (
  input  logic [ 4:0] addr_i,
  output logic [11:0] base_o,
  output logic [ 7:0] slope_o
);
  logic [19:0] mem[0:31];

  initial $readmemh(RomFile, mem);

  assign {base_o, slope_o} = mem[addr_i];
endmodule
