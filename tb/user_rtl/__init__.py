"""What a user brings: Verilog that is fitted to a block's bench, or a whole block of their own in Python."""
