"""The hub's HTTP server: the app, the proxy to dashboards, and monitoring."""
