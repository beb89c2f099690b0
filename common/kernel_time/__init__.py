"""A kernel's cycles on one SM, as a formula of measured figures. See docs/architecture/kernel-formula.md."""
