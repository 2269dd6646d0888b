"""Private. Thin commands, and terminal rendering."""
