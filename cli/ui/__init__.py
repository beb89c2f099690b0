"""`ui`: the rack commands behind a page on this machine."""
