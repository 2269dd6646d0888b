"""Reads PyTorch's traces."""
