"""Private. A log folder on disk or in an object store: list it, read a range."""
