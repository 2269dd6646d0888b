"""`stepsight run`: the launcher, and what it attaches to the script's processes."""
