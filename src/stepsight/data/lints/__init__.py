"""Private. Each module's `RULES` take a `Subject` and yield findings."""
