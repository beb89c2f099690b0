"""Running kernels on the RTL of several SMs and nodes. docs/reference/sm/clusters.md describes it."""
