"""Lists and reads the files of a log folder, on disk or in an object store."""
