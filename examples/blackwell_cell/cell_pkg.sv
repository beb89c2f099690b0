// The types and the arithmetic of blackwell_cell.
package cell_pkg;
  localparam int K = 16;
  localparam int F = 25;  // Alignment keeps this many fraction bits.

  typedef logic signed [9:0] exp_t;  // Exponents have no bias.
  typedef logic signed [F+7:0] sum_t;  // Each of the 17 terms is below 4, so this cannot overflow.

  localparam exp_t Z = -10'sd133;  // A zero term takes this exponent.

  typedef struct packed {
    logic [K-1:0][15:0] a;
    logic [K-1:0][15:0] b;
    logic [31:0] c;
    logic is_bf16;
  } req_t;

  // A NaN sets both bits, as a sum of both infinities does, so the flags of a sum are the OR of its terms' flags.
  typedef struct packed {
    logic plus;
    logic minus;
  } inf_t;

  typedef struct packed {
    logic is_nan;
    logic is_inf;
    exp_t exp;
    logic [10:0] sig;
  } operand_t;

  typedef struct packed {
    inf_t infs;
    logic sign;
    exp_t exp;
    logic [F+1:0] sig;
  } term_t;

  // A subnormal keeps the format's lowest exponent and has no leading one.
  function automatic operand_t decode(input logic [14:0] x, input logic is_bf16);
    operand_t v;
    logic [7:0] field;
    field = is_bf16 ? x[14:7] : 8'(x[14:10]);
    v.is_nan = x > (is_bf16 ? 15'h7f80 : 15'h7c00);
    v.is_inf = x == (is_bf16 ? 15'h7f80 : 15'h7c00);
    v.exp = (field == 0 ? 10'd1 : 10'(field)) - (is_bf16 ? 10'd127 : 10'd15);
    v.sig = {field != 0, is_bf16 ? {x[6:0], 3'b0} : x[9:0]};
    return v;
  endfunction

  // The product is exact and is not renormalised, so it aligns by the sum of the exponents alone.
  function automatic term_t product_term(input logic [15:0] a, input logic [15:0] b, input logic is_bf16);
    operand_t x, y;
    term_t t;
    x = decode(a[14:0], is_bf16);
    y = decode(b[14:0], is_bf16);
    t.sign = a[15] ^ b[15];
    t.sig = {22'(x.sig) * 22'(y.sig), {(F - 20) {1'b0}}};
    t.exp = t.sig == 0 ? Z : x.exp + y.exp;
    if (x.is_nan || y.is_nan) t.infs = 2'b11;
    else if (x.is_inf || y.is_inf) t.infs = t.sig == 0 ? 2'b11 : {!t.sign, t.sign};
    else t.infs = 2'b00;
    return t;
  endfunction

  function automatic term_t addend_term(input logic [31:0] c);
    term_t t;
    t.sign = c[31];
    t.sig = {1'b0, |c[30:23], c[22:0], {(F - 23) {1'b0}}};
    t.exp = t.sig == 0 ? Z : c[30:23] == 0 ? -10'd126 : 10'(c[30:23]) - 10'd127;
    if (&c[30:23]) t.infs = c[22:0] != 0 ? 2'b11 : {!t.sign, t.sign};
    else t.infs = 2'b00;
    return t;
  endfunction

  // The magnitude is truncated with no sticky bit, and only then given its sign.
  function automatic sum_t align(input term_t t, input exp_t largest);
    sum_t magnitude;
    logic [9:0] distance;
    magnitude = sum_t'(t.sig);
    distance = largest - t.exp;
`ifdef CELL_NEGATE_FIRST
    if (t.sign) return -magnitude >>> distance;  // This is the bug of buggy.f.
`endif
    return t.sign ? -(magnitude >> distance) : magnitude >> distance;
  endfunction

  // This truncates sum x 2^(largest - F) toward zero, but an overflow gives infinity and every zero is +0.
  function automatic logic [31:0] to_fp32(input sum_t sum, input exp_t largest, input inf_t infs);
    logic [31:0] magnitude;
    logic [23:0] sig;
    int top, field;
    if (infs.plus && infs.minus) return 32'h7fff_ffff;
    if (infs.plus || infs.minus) return {infs.minus, 8'hff, 23'b0};
    magnitude = 32'(sum < 0 ? -sum : sum);
    top = 0;
    for (int step = 16; step > 0; step /= 2) if (magnitude >> (top + step) != 0) top += step;
    field = int'(largest) - F + top + 127;
    sig = 24'({magnitude, 23'b0} >> (field < 1 ? top + 1 - field : top));
    if (sig == 0) return '0;
    if (field > 254) return {sum < 0, 8'hff, 23'b0};
    return {sum < 0, sig[23] ? 8'(field) : 8'h00, sig[22:0]};
  endfunction
endpackage
