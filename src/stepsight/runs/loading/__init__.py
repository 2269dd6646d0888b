"""Finds the runs in a log folder, keeps them up to date, and publishes them in a catalog."""
