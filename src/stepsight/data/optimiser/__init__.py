"""The `plan` and `optimize` functions, which run the rewrites in order."""
