"""What our objects are called, and how they are told from everybody else's."""

import hashlib
import re
from dataclasses import dataclass

from lightkube.models.meta_v1 import ObjectMeta

from stepsight.hub.backends.base import Key
from stepsight.hub.config.kubernetes import DNS_LABEL

HUB, INSTANCE, GENERATION = "stepsight/hub", "stepsight/instance", "stepsight/generation"
EGRESS = "stepsight/egress"
LONGEST_LABEL = 63


def slug(name: str, longest: int) -> str:
    """Our names may have capitals, dots and underscores. Those that must change stay distinct by a digest."""
    if re.fullmatch(DNS_LABEL, name) and len(name) <= longest:
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[: longest - 7].strip("-")
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def namespace_of(workspace: str, pattern: str) -> str:
    room = LONGEST_LABEL - len(pattern.format(workspace=""))
    return pattern.format(workspace=slug(workspace, room))


def pod_name(key: Key) -> str:
    return f"stepsight-{key.instance_id}-{key.generation}"


def key_of(metadata: ObjectMeta) -> Key | None:
    """None for a pod that only carries our labels, such as a copy that someone made to debug a board."""
    labels = metadata.labels or {}
    if not re.fullmatch(r"[0-9]{1,18}", labels.get(GENERATION, "")):
        return None
    key = Key(labels.get(INSTANCE, ""), int(labels[GENERATION]))
    return key if metadata.name == pod_name(key) else None


def egress_of_group(network: str, group: str) -> str:
    return slug(f"{network}/{group}", 40)


@dataclass(frozen=True)
class Owner:
    """One hub, with all its replicas. Several may share a cluster, and even a namespace."""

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
        """A quota compares it as it would a label, so it must not be longer than one."""
        return self.name(f"{slug(pool, 40)}-{priority}" if pool else "unpooled")
