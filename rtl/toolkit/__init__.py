"""What every block is made of: shared modules, stallable pipelines, streams, and the export."""
