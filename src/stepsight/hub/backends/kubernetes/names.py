"""The names and labels of the objects that the hub creates."""

import hashlib
import re
from dataclasses import dataclass

from lightkube.models.meta_v1 import ObjectMeta

from stepsight.hub.backends.base import DashboardKey
from stepsight.hub.config.kubernetes import DNS_LABEL

HUB, INSTANCE, GENERATION = "stepsight/hub", "stepsight/instance", "stepsight/generation"
EGRESS = "stepsight/egress"
MAX_LABEL_LENGTH = 63


def slug(name: str, longest: int) -> str:
    """A valid DNS label. A name that has to be changed gets a hash suffix, so that it stays unique."""
    if re.fullmatch(DNS_LABEL, name) and len(name) <= longest:
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[: longest - 7].strip("-")
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def namespace_of(workspace: str, pattern: str) -> str:
    room = MAX_LABEL_LENGTH - len(pattern.format(workspace=""))
    return pattern.format(workspace=slug(workspace, room))


def pod_name(key: DashboardKey) -> str:
    return f"stepsight-{key.instance_id}-{key.generation}"


def key_of(metadata: ObjectMeta) -> DashboardKey | None:
    """None for a pod that only carries our labels, such as a copy that someone made to debug a dashboard."""
    labels = metadata.labels or {}
    if not re.fullmatch(r"[0-9]{1,18}", labels.get(GENERATION, "")):
        return None
    key = DashboardKey(labels.get(INSTANCE, ""), int(labels[GENERATION]))
    return key if metadata.name == pod_name(key) else None


def egress_of_group(network: str, group: str) -> str:
    return slug(f"{network}/{group}", 40)


@dataclass(frozen=True)
class HubIdentity:
    """Identifies one hub and all its replicas. Several hubs may share a cluster, or even a namespace."""

    id: str

    @property
    def selector(self) -> dict[str, str]:
        return {HUB: self.id}

    def metadata(self, name: str, labels: dict[str, str] | None = None) -> ObjectMeta:
        return ObjectMeta(
            name=name, labels={"app.kubernetes.io/managed-by": "stepsight", **self.selector, **(labels or {})}
        )

    def name(self, part: str) -> str:
        return f"stepsight-{self.id}-{part}"

    def priority_class(self, pool: str | None, priority: int) -> str:
        """A quota matches this name as a label value, so it is limited to a label's length."""
        return self.name(f"{slug(pool, 40)}-{priority}" if pool else "unpooled")
