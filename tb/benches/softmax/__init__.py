"""The verification of `softmax`."""
