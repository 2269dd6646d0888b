"""The hub on a real Kubernetes: the lifecycle tests that every backend must pass, replicas, and outages."""

# ruff: noqa: F403

from hub.cluster.fixtures import cluster, hub
from hub.cluster.replicas import *
from hub.cluster.resilience import *
from hub.test_lifecycle import *

__all__ = ["cluster", "hub"]
# The import above brings that file's marks along.
pytestmark = []
