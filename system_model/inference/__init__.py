"""A model laid out on GPUs: its memory, its steps, and its latency under load."""
