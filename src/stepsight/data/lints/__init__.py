"""The `lint` function, and the helpers that its rules share."""
