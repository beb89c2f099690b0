"""The matrix engine: a collector gathers the operands, and a stepper runs them through `tensor_core` arrays."""
