"""A kernel's cycles on one SM, as a formula of measured figures. docs/kernel-formula.md explains each term."""
