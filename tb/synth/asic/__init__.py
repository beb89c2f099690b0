"""`synth --asic`: a block's area, period and energy in the cells of a Liberty library."""
