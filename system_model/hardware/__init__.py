"""Systems as data, and the peaks that follow from them and from `blocks.json`."""
