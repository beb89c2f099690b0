"""The verification of `tile_scheduler`."""
