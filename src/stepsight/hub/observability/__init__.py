"""The hub's own logs and Prometheus metrics."""
