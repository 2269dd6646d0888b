"""The local backend: each dashboard is a sandboxed process on the hub's machine."""
