"""Kernels on several SMs and nodes: what orders their tiles, and collectives. See docs/reference/sm/clusters.md."""
