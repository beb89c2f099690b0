// d = c + 16 products of FP16 or BF16 values, bit for bit as a Blackwell tensor core gives it in FP32.
// It takes a request every cycle and answers 4 cycles later. Nothing feeds back, so it needs no reset.
module blackwell_cell
  import cell_pkg::*;
(
    input  logic        clk,
    input  req_t        req,
    output logic [31:0] d
);
  // Each stage is one clocked process, so an event-driven simulator runs it once a cycle.
  term_t [K:0] terms_s1, terms_s2;
  exp_t largest_s2, largest_s3;
  inf_t infs_s2, infs_s3;
  sum_t sum_s3;

  always_ff @(posedge clk) begin : multiply
    logic [K-1:0][15:0] a, b;
    a = req.a;  // Icarus cannot index a struct's member by a variable.
    b = req.b;
    for (int k = 0; k < K; k++) terms_s1[k] <= product_term(a[k], b[k], req.is_bf16);
    terms_s1[K] <= addend_term(req.c);
  end

  always_ff @(posedge clk) begin : compare
    term_t t;
    exp_t largest;
    inf_t infs;
    largest = Z;  // No c has a lower exponent than this.
    infs = '0;
    for (int k = 0; k <= K; k++) begin
      t = terms_s1[k];
      if ($signed(t.exp) > largest) largest = t.exp;
      infs |= t.infs;
    end
    terms_s2 <= terms_s1;
    largest_s2 <= largest;
    infs_s2 <= infs;
  end

  always_ff @(posedge clk) begin : add
    sum_t sum;
    sum = '0;
    for (int k = 0; k <= K; k++) sum += align(terms_s2[k], largest_s2);
    sum_s3 <= sum;
    largest_s3 <= largest_s2;
    infs_s3 <= infs_s2;
  end

  always_ff @(posedge clk) d <= to_fp32(sum_s3, largest_s3, infs_s3);
endmodule
