"""Profile files: finding them, and one importer for each format, to a Trace."""
