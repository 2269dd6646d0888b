"""Where dashboards run: as local processes or as Kubernetes pods. `base` defines the interface."""
