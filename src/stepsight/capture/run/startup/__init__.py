"""Holds only what `stepsight run` adds to a job's PYTHONPATH."""
