"""What a checkpoint says of its own quantisation: the format of each matrix, and of the KV cache."""
