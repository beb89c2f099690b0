"""What each block adds to the shared environment: stimulus, model, coverage and timing probes."""
