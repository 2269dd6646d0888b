"""Reads training logs into runs: the log formats, live loading, restarts, and views for charts and exports."""
