"""Hubs that run their dashboards in the test's cluster, with the shipped account's token and no other."""

import json
import os
from pathlib import Path

from board.launching import eventually
from hub.cluster.cluster import HOST_ID, Cluster
from hub.cluster.images import BUSYBOX, IMAGE
from hub.hubs import RunningHub

SMALL = {"type": "free", "vcpus": 0.5, "memory_gib": 0.25}
# Each is 10 s in a real hub.
SHORTER_WAITS = """
from stepsight.hub.backends.kubernetes import informer, pod_controller
informer.FORBIDDEN_GRACE_S = pod_controller.SLOW_START_S = 2
"""


def kubernetes_table(kubeconfig: Path, other_clusters: str = "") -> str:
    return f"""
[kubernetes]
image = "{IMAGE}"
image_pull_policy = "Never"
clusters = [{{ region = "local", kubeconfig = "{kubeconfig}" }}, {other_clusters}]
"""


class ClusterHub(RunningHub):
    def __init__(self, folder: Path, cluster: Cluster, config: str) -> None:
        super().__init__(folder, config)
        self.cluster = cluster
        self.setup += SHORTER_WAITS

    def new_storage(self, workspace: str) -> tuple[Path, str]:
        """The folder `data` of the claim `logs`, in a namespace that is ready for the hub."""
        volume = self.cluster.folder / "volumes" / workspace
        if not volume.exists():
            new_volume(self.cluster, workspace)
            self.cluster.prepare_namespace(workspace, *claim(workspace, "logs", volume))
        return volume / "data", "pvc://logs/data"


def new_volume(cluster: Cluster, name: str) -> Path:
    (volume := cluster.folder / "volumes" / name).mkdir(parents=True)
    volume.chmod(0o777)
    os.chown(volume, HOST_ID, HOST_ID)
    return volume


def claim(namespace: str, name: str, folder: Path) -> tuple[dict, dict]:
    """A volume on the node's disk, and its claim."""
    size, volume = {"storage": "1Gi"}, f"{namespace}-{name}"
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    source = {
        "hostPath": {"path": str(folder), "type": "Directory"},
        "claimRef": {"namespace": namespace, "name": name},
    }
    return (
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume},
            "spec": {**both, **source, "capacity": size},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {**both, "volumeName": volume, "resources": {"requests": size}},
        },
    )


def training(script: str = "sleep 600", *, cpu: str = "10m", **container: object) -> dict:
    """The spec of somebody else's pod, under Pod Security `restricted`."""
    size = {"cpu": cpu, "memory": "32Mi"}
    train = {
        "name": "train",
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["/bin/busybox", "sh", "-c", script],
        "resources": {"requests": size, "limits": size},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [train | container],
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }


def pod(namespace: str, name: str, spec: dict, labels: dict | None = None) -> dict:
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pods_of(space, instance: dict) -> list[dict]:
    return space.hub.cluster.items("pods", space.name, "-l", f"stepsight/instance={instance['id']}")


def names_in(space, kinds: str) -> list[str]:
    return sorted(item["metadata"]["name"] for item in space.hub.cluster.items(kinds, space.name))


def wait_for_reason(space, name: str, words: str) -> dict:
    """The instance, as soon as its reason has those words."""
    seen = {}
    eventually(
        lambda: seen.update(space.state(name)) or (words if words in (seen["reason"] or "") else seen["reason"]),
        words,
        60,
    )
    return seen


def evict(space, name: str) -> None:
    """As `kubectl drain` does."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{space.name}/pods/{name}/eviction"
    space.hub.cluster.kubectl("create", "--raw", path, "-f", "-", given=json.dumps(eviction))
