"""The REST API, with one module for each resource. `routing` turns their functions into routes."""
