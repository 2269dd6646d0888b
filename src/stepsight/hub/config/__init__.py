"""The hub's settings: the config file, and the secrets in environment variables."""
