"""Measured tables, the predictions for their rows, and the fit of the constants to them."""
