"""The Kubernetes backend: each dashboard is a pod, each region a cluster, and each workspace a namespace."""
