"""The verification of `sparse_compressor`."""
