"""What `generate` writes beside a block's Verilog."""
