"""Rewriting Yosys's Verilog for people and for lint. The result is what we simulate, so every bench checks it."""
