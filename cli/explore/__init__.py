"""`explore`: designs of the blocks at equal area and power, each swept on the rack."""
