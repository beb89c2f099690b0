"""Kernels for the SM, on matrices in a global memory that they share. docs/reference/sm/kernels.md describes them."""
