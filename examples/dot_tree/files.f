// Paths are relative to this list.
float_mul.sv
float_add.sv
dot_tree.sv
