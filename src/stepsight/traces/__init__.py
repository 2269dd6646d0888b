"""Finds profile files, groups them into captures, and reads each into a Trace."""
