"""The blocks in Amaranth, and their export to Verilog. Nothing here knows about the golden models."""
