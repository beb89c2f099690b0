"""A model placed on GPUs, and the operations of one forward pass."""
