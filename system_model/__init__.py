"""The timing model of a rack, driven by the cycles in `blocks.json`."""
