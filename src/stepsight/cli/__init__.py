"""The `stepsight` command: one thin module for each subcommand, and the code that prints reports."""
