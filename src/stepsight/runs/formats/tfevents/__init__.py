"""Reads TensorBoard's event files."""
