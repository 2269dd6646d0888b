"""What is derived from runs for charts, tables and exports."""
