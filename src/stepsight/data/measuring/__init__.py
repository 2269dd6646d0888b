"""The `benchmark` and `compare` functions."""
