// A memory such as a user would put in place of the SM's own: one narrow array for each write enable.
module sram_macro #(parameter WIDTH = 8, DEPTH = 2, ENABLES = 1) (
  input  wire clk,
  input  wire ren,
  input  wire [$clog2(DEPTH)-1:0] raddr,
  output reg  [WIDTH-1:0] q,
  input  wire [ENABLES-1:0] wen,
  input  wire [$clog2(DEPTH)-1:0] waddr,
  input  wire [WIDTH-1:0] d
);
  localparam SHARE = WIDTH / ENABLES;
  genvar n;
  for (n = 0; n < ENABLES; n = n + 1) begin : column
    reg [SHARE-1:0] cells [0:DEPTH-1];
    always @(posedge clk) begin
      if (wen[n]) cells[waddr] <= d[n*SHARE +: SHARE];
      if (ren) q[n*SHARE +: SHARE] <= cells[raddr];
    end
  end
endmodule
