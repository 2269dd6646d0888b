"""The dashboard's server: its own API under `/_api/`, and TensorBoard's data routes."""
