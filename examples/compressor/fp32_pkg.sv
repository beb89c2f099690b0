// FP32 codes, ordered as integers.
package fp32_pkg;
  localparam logic [31:0] MINUS_INFINITY = 32'hff80_0000;
  localparam logic [31:0] CANONICAL_NAN = 32'h7fff_ffff;

  function automatic logic is_nan(input logic [31:0] x);
    return x[30:0] > 31'h7f80_0000;
  endfunction

  // a < b for two numbers, with -0 < +0.
  function automatic logic below(input logic [31:0] a, input logic [31:0] b);
    if (a[31] != b[31]) return a[31];
    return a[31] ? a[30:0] > b[30:0] : a[30:0] < b[30:0];
  endfunction

  function automatic logic [31:0] larger(input logic [31:0] a, input logic [31:0] b);
    if (is_nan(a) || is_nan(b)) return CANONICAL_NAN;
    return below(a, b) ? b : a;
  endfunction
endpackage
