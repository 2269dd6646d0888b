"""The rewrites and their helpers. `optimize` runs every module here that declares a `REWRITE`."""
