"""`coverage`: planned bins, lines and port toggles, joined to the test plans."""
