"""What one kernel or one collective costs, and what bounds it."""
