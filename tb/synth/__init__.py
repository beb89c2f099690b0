"""`synth`: area and logic depth from Yosys, and a clock rate from nextpnr."""
