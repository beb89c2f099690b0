"""The typed operations that layers are made of. Each knows its FLOPs, its bytes and its kernels."""
