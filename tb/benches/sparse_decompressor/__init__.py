"""The verification of `sparse_decompressor`."""
