"""The fixtures of a test file that runs on Kubernetes. Each such file gets a cluster of its own."""

import os

import pytest
from hub.cluster.cluster import NODE_ADDRESS, running_cluster, skip_reason
from hub.cluster.faults import open_to_pods
from hub.cluster.hubs import ClusterHub, kubernetes_table

CONFIG = """
pools = [{{ name = "Lab_1", vcpus = 1, memory_gib = 1, users = ["admin"] }}]
instance_types = [
    {{ name = "small", vcpus = 1, memory_gib = 1, price_per_hour = 1 }},
    {{ name = "huge", vcpus = 1000, memory_gib = 1, price_per_hour = 1 }},
]
endpoints = [{{ url = "http://{address}:{port}", hub_identity = true }}]

[[networks]]
name = "lab"
subnets = [{{ name = "a", cidr = "10.88.0.0/16" }}]
security_groups = [{{ name = "storage", allow = [{{ cidr = "{address}/32", ports = [{port}] }}] }}]
"""


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    """First of all fixtures, since the others' servers must start in its network."""
    if reason := skip_reason():
        pytest.skip(reason)
    # The folder that all of a run's workers share.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with running_cluster(node=True, image_cache=shared) as running:
        yield running


@pytest.fixture(scope="module")
def hub(cluster, minio, tmp_path_factory):
    config = CONFIG.format(address=NODE_ADDRESS, port=minio.port) + kubernetes_table(cluster.hub_config)
    config += '\n[kubernetes.pod_annotations]\n"example.test/volumes" = "true"\n'
    with open_to_pods(minio.port), ClusterHub(tmp_path_factory.mktemp("hub"), cluster, config) as running:
        running.start()
        yield running
