"""Endpoints and credentials for each object store, found by the vendor's own library."""
