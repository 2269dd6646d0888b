"""Builds the report for a log folder, compares two profiles, and renders a report as HTML."""
