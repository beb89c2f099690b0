// The two bits of `mode`.
`ifndef MODES_SVH
`define MODES_SVH
`define MODE_BY_MAGNITUDE 0
`define MODE_KEEP_SMALLEST 1
`endif
