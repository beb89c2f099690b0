"""Proofs with SymbiYosys, on small parameters."""
