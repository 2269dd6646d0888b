"""Explains why a step is slow: splits a Trace into steps and parts, finds the slow stage, and runs the rules."""
