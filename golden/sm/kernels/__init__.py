"""Kernels for the SM, on matrices in a global memory that they share. docs/kernels.md describes them."""
