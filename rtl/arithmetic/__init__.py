"""Datapaths: unpack, compute unrounded, and round in one shared place."""
