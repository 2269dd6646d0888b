"""The routes under `/_api/` that the dashboard's own pages call."""
