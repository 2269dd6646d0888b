"""Finds a loop's steps and fetches, and times them."""
