"""The verification of `tensor_core`."""
