"""Reads the `*.xplane.pb` traces of TensorFlow and JAX."""
