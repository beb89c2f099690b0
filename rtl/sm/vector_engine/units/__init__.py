"""The arithmetic units of one slice of the vector engine. Only the exact build has them."""
