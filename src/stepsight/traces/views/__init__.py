"""What is derived from a trace for the timeline, totals and export."""
