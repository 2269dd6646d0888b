"""Gives each sample its phase, and the line of the user's code that is responsible."""
