"""Dashboard instances: admission, mounts, lifecycle, reconciliation and metering."""
