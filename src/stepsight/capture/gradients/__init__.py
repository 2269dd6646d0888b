"""Logs each layer's gradients as standard event files."""
