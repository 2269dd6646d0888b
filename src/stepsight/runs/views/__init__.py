"""Views of runs for charts, tables and exports."""
