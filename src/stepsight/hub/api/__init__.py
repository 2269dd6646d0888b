"""The REST API, one module for each kind of thing. `routing` says how a function becomes a route."""
