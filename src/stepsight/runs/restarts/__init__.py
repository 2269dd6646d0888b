"""Detects restarts from checkpoints, and works out which points each one replaced."""
