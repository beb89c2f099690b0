"""Kernels on several SMs and nodes: what orders their tiles, and collectives. docs/sm-clusters.md describes them."""
