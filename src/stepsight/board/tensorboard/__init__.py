"""TensorBoard's data routes, for scripts that were written against it."""
