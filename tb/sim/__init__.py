"""Tools, builds and simulator processes."""
