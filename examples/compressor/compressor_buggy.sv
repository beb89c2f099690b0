// The same compressor with one subtle bug: like an IEEE comparator, it holds -0 equal to +0.
// Every kept value is still numerically right. Only a sign bit and the metadata can differ.
`define EQUAL_ZEROS
`include "compressor.sv"
