"""Captures a few steps of training with the framework's own profiler, and notes what its trace leaves out."""
