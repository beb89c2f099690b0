"""What joins the SMs of a node, and a node to the others. docs/sm-clusters.md describes it."""
