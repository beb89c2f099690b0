"""Every fitted and assumed number of the rack model, each with its reason."""
