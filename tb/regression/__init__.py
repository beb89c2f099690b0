"""`verify` and `characterize`: the benches, run over simulators and seeds."""
