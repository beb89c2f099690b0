"""What joins the SMs of a node, and a node to the others. docs/reference/sm/clusters.md describes it."""
