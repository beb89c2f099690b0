// Calls every function of the packages as a user would. Two builds of one block are linked side by side.
`timescale 1ns / 1ps

`define CHECK(condition) if (!(condition)) $fatal(1, "FAIL at line %0d", `__LINE__)

module dot_caller;
  import wide_nvfp4_mac_dpi_pkg::*;
  localparam int unsigned ONE = 'h3F800000, THREE = 'h40400000, SEVEN = 'h40E00000;
  codes_t a, b, metadata, scales, none, tables;
  int unsigned d;

  initial begin
    a = '{'h3C00, 'h4000};  // 1 and 2
    b = '{'h4000, 'h4000};
    `CHECK(dot(HOPPER, FP16, FP16, NO_SCALE, FP32, 0, 0, a, b, none, none, ONE, d) == OK && d == SEVEN);
    `CHECK(dot(VOLTA, BF16, BF16, NO_SCALE, FP32, 0, 0, a, b, none, none, ONE, d) == BAD_FORMAT);
    `CHECK(dot(HOPPER, FP16, FP16, NO_SCALE, FP32, 0, 0, a, none, none, none, ONE, d) == BAD_LENGTH);
    `CHECK(dot(HOPPER, FP16, FP16, NO_SCALE, FP32, 0, 0, a, b, b, b, ONE, d) == BAD_LENGTH);

    // The longest row: 4,096 ones, with both scales 2.
    a = new[MAX_LENGTH];
    scales = new[MAX_LENGTH / 16];
    foreach (a[n]) a[n] = 2;
    foreach (scales[n]) scales[n] = 'h40;
    `CHECK(dot(RUBIN, E2M1, E2M1, UE4M3, FP32, 128, 1, a, a, scales, scales, 0, d) == OK && d == 'h46800000);

    // The nibble keeps elements 1 and 3 on Rubin. Blackwell's would need four stored elements.
    a = '{2, 2};
    b = '{7, 2, 7, 4};
    metadata = '{'hD};
    scales = '{127};
    `CHECK(sparse_dot(RUBIN, E2M1, E2M1, UE8M0, FP32, 0, 0, a, metadata, b, scales, scales, 0, d) == OK && d == THREE);
    `CHECK(sparse_dot(BLACKWELL, E2M1, E2M1, UE8M0, FP32, 0, 0, a, metadata, b, scales, scales, 0, d) == BAD_LENGTH);
    a = '{2, 2, 2, 2};
    b = '{7, 7, 1, 1, 7, 7, 2, 2};
    `CHECK(sparse_dot(BLACKWELL, E2M1, E2M1, UE8M0, FP32, 0, 0, a, metadata, b, scales, scales, 0, d) == OK && d == THREE);

    a = '{7, 0, 2};
    tables = '{10, 11, 12, 13, 14, 15, 16, 17};
    `CHECK(look_up(a, tables, b) == OK && b.size() == 3 && b[0] == 17 && b[1] == 10 && b[2] == 12);
    `CHECK(look_up(a, none, b) == BAD_LENGTH);
    `CHECK(wide_nvfp4_mac_status_text(BAD_PROFILE) == "there is no such profile");
  end
endmodule

module exp_caller;
  import bit2rack_exp_unit_dpi_pkg::*;
  int unsigned y, coefficients[192];

  initial begin
    `CHECK(exp2(FP16, 'h4200, y) == OK && y == 'h4800);
    `CHECK(exp2(E4M3, 0, y) == BAD_FORMAT);
    foreach (coefficients[n]) coefficients[n] = n % 3 == 0 ? 3 << 24 : 0;
    `CHECK(exp2_with_table(coefficients, FP32, 'h3FF00000, y) == OK && y == 'h40400000);
  end
endmodule

module compress_caller;
  import bit2rack_sparse_compressor_dpi_pkg::*;
  codes_t values, masked, kept, metadata, kept_masked;
  int unsigned maximum;

  initial begin
    values = '{'h10, 'hB0, 'h40, 'h20, 1, 2, 3, 4};
    masked = '{0, 0, 1, 0, 1, 1, 0, 1};
    `CHECK(compress(E4M3, MAXABS, values, masked, kept, metadata, kept_masked) == OK);
    `CHECK(kept.size() == 4 && kept[0] == 'hB0 && kept[1] == 'h20 && kept[2] == 0 && kept[3] == 3);
    `CHECK(metadata.size() == 2 && metadata[0] == 'hD && metadata[1] == 'h8 && kept_masked[2] == 1 && kept_masked[3] == 0);
    `CHECK(row_maximum(E4M3, values, masked, maximum) == OK && maximum == 'h20);
    `CHECK(row_maximum(E4M3, values, kept, maximum) == BAD_LENGTH);
  end
endmodule

module caller;
  dot_caller dots ();
  exp_caller exps ();
  compress_caller compressions ();

  wide_nvfp4_mac_dpi_pkg::predictor wide = new;
  wide_nvfp4_mac_dpi_pkg::s_beat_t wide_beat;
  wide_nvfp4_mac_dpi_pkg::m_beat_t wide_result;
  narrow_nvfp4_mac_dpi_pkg::predictor narrow = new;
  narrow_nvfp4_mac_dpi_pkg::s_beat_t narrow_beat;
  narrow_nvfp4_mac_dpi_pkg::m_beat_t narrow_result;

  // Every element and scale is 1, so each build gives its own K.
  initial begin
    wide_beat.tdata.a = {128{4'd2}};
    wide_beat.tdata.b = {128{4'd2}};
    wide_beat.tdata.scales_a = {8{8'd127}};
    wide_beat.tdata.scales_b = {8{8'd127}};
    wide_beat.tdata.c = 0;
    wide_beat.tdata.scale_format = wide_nvfp4_mac_dpi_pkg::SCALE_FORMAT_UE8M0;
    narrow_beat = {32'd0, {8{8'h38}}, {128{4'd2}}};
    `CHECK(wide.predict(wide_beat, wide_result) && wide_result.tdata.d == 'h43000000);
    `CHECK(narrow.predict(narrow_beat, narrow_result) && narrow_result.tdata.d == 'h42800000);
    #1 $display("PASS");
    $finish;
  end
endmodule
