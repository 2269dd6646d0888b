"""Writes a plan out as plain tf.data code."""
