"""The vector engine: moves between the memories, and arithmetic on tensor memory."""
