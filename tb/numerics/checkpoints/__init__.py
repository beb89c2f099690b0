"""Weights as they are published: finding one in a checkpoint's files, and reading it with its scales."""
