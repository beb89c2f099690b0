"""`data`: the public reference sets, fetched with their hashes checked."""
