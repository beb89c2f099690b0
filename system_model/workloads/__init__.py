"""Requests to serve: read from a trace, or generated from a seed."""
