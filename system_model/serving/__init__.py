"""Serving requests one by one: a discrete-event simulation on the step times of the rack model."""
