"""Private. Compiled hot loops over file bytes."""
