"""The SM's bench, its kernels, and the runs that time them."""
