// Paths are relative to this list.
cell_pkg.sv
blackwell_cell.sv
