"""The life of a dashboard instance: admission, mounts, reconciling and metering."""
