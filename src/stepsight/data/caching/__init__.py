"""The caches that `optimize` adds, their keys, and their shared memory budget."""
