"""From the records of a whole run to its summary and findings. It reads no files and imports no framework."""
