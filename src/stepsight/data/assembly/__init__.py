"""Builds the optimised dataset from a finished plan."""
