"""Running kernels on the RTL of several SMs and nodes. docs/sm-clusters.md describes it."""
