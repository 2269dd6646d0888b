"""Finds the steps in a trace, and measures their parts, their ops and the profiler's overhead."""
