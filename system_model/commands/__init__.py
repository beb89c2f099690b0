"""The rack commands: their options, the scenario that they share, and their results."""
