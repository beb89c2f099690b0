"""Fitting a user's Verilog to a block's bench: its sources, its ports and the map between them and ours."""
