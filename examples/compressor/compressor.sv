// A 2:4 compressor for FP32 with a latency of 2 cycles: a register on each side of the logic.
// It has its own port names, a port for each field and an active-low reset; ports.toml joins them to the bench.
`include "modes.svh"

module compressor #(
    parameter int LANES = 16
) (
    input logic clock,
    input logic reset_n,
    input logic enable,  // low freezes the pipeline

    input  logic                in_valid,
    output logic                in_ready,
    input  logic [32*LANES-1:0] in_scores,
    input  logic [   LANES-1:0] in_masked,
    input  logic [         1:0] in_mode,
    input  logic                in_row_end,

    output logic                out_valid,
    input  logic                out_ready,
    output logic [16*LANES-1:0] out_scores,
    output logic [   LANES-1:0] out_indices,
    output logic [ LANES/2-1:0] out_masked,
    output logic [        31:0] out_row_max,
    output logic                out_row_end
);
  import fp32_pkg::*;

  // Whether a is strictly better than b. Each is {masked, value}.
  function automatic logic better(input logic [32:0] a, input logic [32:0] b, input logic [1:0] mode);
    logic [31:0] x, y;
    if (a[32] || b[32]) return !a[32];
    if (is_nan(a[31:0]) || is_nan(b[31:0])) return !is_nan(b[31:0]);
    x = {a[31] && !mode[`MODE_BY_MAGNITUDE], a[30:0]};
    y = {b[31] && !mode[`MODE_BY_MAGNITUDE], b[30:0]};
`ifdef EQUAL_ZEROS
    if (x[30:0] == 0 && y[30:0] == 0) return 1'b0;  // the bug of compressor_buggy.sv
`endif
    return mode[`MODE_KEEP_SMALLEST] ? below(x, y) : below(y, x);
  endfunction

  // {higher index, lower index} of a group's best two: find the best, then the best of the rest.
  // Each scan goes upwards and moves only to a strictly better entry, so a tie stays with the lower index.
  function automatic logic [3:0] best_two(input logic [4*33-1:0] group, input logic [1:0] mode);
    logic [1:0] first, second;
    first = 0;
    for (int n = 1; n < 4; n++) if (better(group[33*n+:33], group[33*first+:33], mode)) first = 2'(n);
    second = first == 0 ? 2'd1 : 2'd0;
    for (int n = 1; n < 4; n++)
      if (2'(n) != first && better(group[33*n+:33], group[33*second+:33], mode)) second = 2'(n);
    return first < second ? {second, first} : {first, second};
  endfunction

  function automatic logic [31:0] largest(input logic [33*LANES-1:0] beat, input logic [31:0] so_far);
    logic [31:0] result;
    result = so_far;
    for (int n = 0; n < LANES; n++) if (!beat[33*n+32]) result = larger(result, beat[33*n+:32]);
    return result;
  endfunction

  logic [33*LANES-1:0] entries;
  logic [1:0] mode;
  logic held, row_end, row_open;

  wire advance = enable && (out_ready || !out_valid);
  assign in_ready = advance;

  always_ff @(posedge clock) begin
    if (advance) begin
      held <= in_valid;
      out_valid <= held;
      if (held) row_open <= !row_end;
    end
    if (!reset_n) {held, out_valid, row_open} <= '0;
  end

  always_ff @(posedge clock)
    if (advance && in_valid) begin
      for (int n = 0; n < LANES; n++) entries[33*n+:33] <= {in_masked[n], in_scores[32*n+:32]};
      mode <= in_mode;
      row_end <= in_row_end;
    end

  logic [LANES-1:0] indices;
  for (genvar g = 0; g < LANES / 4; g++) begin : groups
    assign indices[4*g+:4] = best_two(entries[4*33*g+:4*33], mode);
  end

  logic [33*LANES/2-1:0] kept;
  for (genvar k = 0; k < LANES / 2; k++) begin : slots
    wire [4*33-1:0] group = entries[4*33*(k/2)+:4*33];
    assign kept[33*k+:33] = group[33*indices[2*k+:2]+:33];
  end

  always_ff @(posedge clock)
    if (advance && held) begin
      for (int k = 0; k < LANES / 2; k++) begin
        out_masked[k] <= kept[33*k+32];
        out_scores[32*k+:32] <= kept[33*k+32] ? 32'h0 : kept[33*k+:32];
      end
      out_indices <= indices;
      out_row_max <= largest(entries, row_open ? out_row_max : MINUS_INFINITY);
      out_row_end <= row_end;
    end
endmodule
