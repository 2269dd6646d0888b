"""Reads the Python stacks of other processes, without stopping them."""
