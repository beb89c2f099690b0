"""A test plan for each block, as data."""
