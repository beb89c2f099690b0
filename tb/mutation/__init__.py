"""Netlist mutants: drawing them, running the benches on them, and proving those that change nothing."""
