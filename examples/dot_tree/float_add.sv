// An FP32 adder that rounds to nearest even, in one cycle. A subnormal operand or sum becomes a zero of its sign.
module float_add (
    input  logic        clk,
    input  logic        enable,
    input  logic [31:0] x,
    input  logic [31:0] y,
    output logic [31:0] sum
);
  // The top bit is room for a carry, and the low three are the guard, round and sticky bits.
  function automatic logic [27:0] significand(input logic [30:0] code);
    return code[30:23] == 0 ? 28'b0 : {2'b01, code[22:0], 3'b0};
  endfunction

  function automatic logic [4:0] leading_zeros(input logic [27:0] value);
    leading_zeros = 5'd28;
    for (int i = 0; i < 28; i++) if (value[i]) leading_zeros = 5'(27 - i);
  endfunction

  // The larger magnitude goes first, so that a difference is never negative.
`ifdef DOT_SHORT_COMPARE
  wire swap = y[30:16] > x[30:16];  // This is the bug of buggy.f.
`else
  wire swap = y[30:0] > x[30:0];
`endif
  wire [31:0] major = swap ? y : x;
  wire [30:0] minor = swap ? x[30:0] : y[30:0];
  wire subtract = x[31] != y[31];

  wire [7:0] distance = major[30:23] - minor[30:23];
  wire [27:0] major_sig = significand(major[30:0]);
  wire [27:0] minor_sig = significand(minor);
  wire sticky = |(minor_sig & ~({28{1'b1}} << distance));
  wire [27:0] aligned = (minor_sig >> distance) | 28'(sticky);
  wire [27:0] raw = subtract ? major_sig - aligned : major_sig + aligned;

  wire [4:0] zeros = leading_zeros(raw);
  wire [27:0] normal = raw << zeros;
  wire signed [9:0] exponent = 10'(major[30:23]) + 10'd1 - 10'(zeros);
  wire round_up = normal[3] && (normal[4] || normal[2:0] != 0);

  // A NaN orders above every number, so it is enough to look for one in the major operand.
  wire invalid = &major[30:23] && (major[22:0] != 0 || (&minor[30:23] && subtract));

  always_ff @(posedge clk)
    if (enable) begin
      if (invalid) sum <= 32'h7fc0_0000;
      else if (&major[30:23] || exponent >= 255) sum <= {major[31], 8'hff, 23'b0};
      else if (!normal[27]) sum <= {x[31] && y[31], 31'b0};
      else if (exponent <= 0) sum <= {major[31], 31'b0};
      else sum <= {major[31], {exponent[7:0], normal[26:4]} + 31'(round_up)};
    end
endmodule
