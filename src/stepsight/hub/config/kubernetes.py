"""The config file's `[kubernetes]` table."""

# Pydantic copies a default for each instance.
# ruff: noqa: RUF012

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, IPvAnyNetwork

from stepsight.hub.types import Line, Name, StrictModel, Text, matching

IMAGE_VARIABLE = "STEPSIGHT_HUB_IMAGE"
DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
OBJECT_NAME = r"(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*"
LABEL_VALUE = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
QUALIFIED_NAME = rf"([a-z0-9.-]{{1,253}}/)?{LABEL_VALUE}"

LabelKey = Annotated[str, matching(QUALIFIED_NAME, "a label's key, such as example.com/kind")]
UnixId = Annotated[int, Field(ge=0, lt=2**31, strict=True)]


def _reject_reserved_prefix(key: str) -> str:
    if key.startswith("stepsight/"):
        raise ValueError("must not start with stepsight/, which the hub uses itself")
    return key


AnnotationKey = Annotated[
    str,
    matching(QUALIFIED_NAME, "an annotation's key, such as example.com/kind"),
    AfterValidator(_reject_reserved_prefix),
]


class ClusterConfig(StrictModel):
    region: Name
    kubeconfig: Line | None = None
    context: Line | None = None
    hub_addresses: list[IPvAnyNetwork] = []


class KubernetesConfig(StrictModel):
    image: Annotated[str, matching(r"[!-~]+", f"an image's name, unless {IMAGE_VARIABLE} gives it")] = Field(
        default_factory=lambda: os.environ.get(IMAGE_VARIABLE, ""), validate_default=True
    )
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[Annotated[str, matching(OBJECT_NAME, "a Secret's name")]] = []
    namespace: Annotated[
        str,
        matching(
            r"([a-z0-9][a-z0-9-]{0,19})?\{workspace\}([a-z0-9-]{0,19}[a-z0-9])?",
            "{workspace}, with up to 20 lower-case letters, digits and dashes on either side",
        ),
    ] = "{workspace}"
    hub_namespace: Annotated[str, matching(DNS_LABEL, "a namespace's name")] = "stepsight"
    run_as_user: Annotated[UnixId, Field(ge=1)] = 65532
    groups: list[UnixId] = []
    node_selector: dict[LabelKey, Annotated[str, matching(f"({LABEL_VALUE})?", "a label's value")]] = {}
    tolerations: list[LabelKey] = []
    pod_annotations: dict[AnnotationKey, Text] = {}
    clusters: list[ClusterConfig] = []

    def cluster(self, region: str) -> ClusterConfig:
        """A region that is not listed uses the cluster that the hub runs in."""
        return next((cluster for cluster in self.clusters if cluster.region == region), ClusterConfig(region=region))
