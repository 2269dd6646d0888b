"""Argument checks, the logger and module discovery, which the whole package uses."""
