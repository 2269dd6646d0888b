"""From a folder to a report, and from two to their difference."""
