"""Explains a pod's status in words for the dashboard's user."""

import re
from typing import NamedTuple

from lightkube.models.core_v1 import Container, ContainerState, ContainerStatus, PodCondition, PodStatus
from lightkube.resources.core_v1 import Pod
from lightkube.utils.quantity import parse_quantity

from stepsight.hub.backends.base import REPLACED
from stepsight.hub.backends.kubernetes.pods import CONTAINER
from stepsight.hub.backends.protocol import MAX_REASON_LENGTH, clean_log, explain_exit, out_of_memory
from stepsight.hub.types import Size
from stepsight.model.text import printable

FOLDER_REPLACED = 3  # The exit status that board/pod.py gives.
DISRUPTIONS = {
    "PreemptionByScheduler": "It was preempted, to make room for a pod of higher priority.",
    "EvictionByEvictionAPI": "It was evicted, as happens when its node is drained.",
    "DeletionByTaintManager": "It was evicted, since its node is unreachable or has been tainted.",
    "DeletionByPodGC": "Its node is gone.",
}
# How registries say that an image is missing or forbidden.
NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|name unknown|access denied|unauthorized|403 forbidden", re.I)


class Termination(NamedTuple):
    reason: str
    fatal: bool = False
    disrupted: bool = False


DELETED = Termination("Its pod was deleted.", disrupted=True)


def quoted(message: object) -> str:
    """The cluster's message, cleaned up to end a sentence."""
    return printable(" ".join(str(message or "no cause was given").split())[:MAX_REASON_LENGTH]).rstrip(".") + "."


def container(pod: Pod) -> ContainerStatus | None:
    """The dashboard's container. An admission webhook may have added others."""
    return next((one for one in _status(pod).containerStatuses or [] if one.name == CONTAINER), None)


def state(pod: Pod) -> ContainerState:
    return ((found := container(pod)) and found.state) or ContainerState()


def is_ready(pod: Pod) -> bool:
    return _condition(pod, "Ready", "True") is not None


def is_terminating(pod: Pod) -> bool:
    return bool(pod.metadata and pod.metadata.deletionTimestamp)


def termination(pod: Pod) -> Termination | None:
    """Why the pod has ended, is terminating, or can never start. None otherwise."""
    status, terminated = _status(pod), state(pod).terminated
    is_over = is_terminating(pod) or status.phase in ("Failed", "Succeeded")
    if status.reason == "Evicted":
        return Termination(f"Its node evicted it: {quoted(status.message)}")
    if is_over and (disruption := _condition(pod, "DisruptionTarget", "True")):
        other = f"Its node ended it: {quoted(disruption.message)}"
        return Termination(DISRUPTIONS.get(str(disruption.reason), other), disrupted=True)
    if terminated and terminated.reason == "OOMKilled":
        return Termination(out_of_memory(_size(pod)))
    if is_terminating(pod):
        return DELETED
    if status.phase == "Failed" and status.reason:
        return Termination(f"Its node rejected it ({status.reason}): {quoted(status.message)}")
    if terminated and terminated.reason in ("StartError", "ContainerCannotRun"):
        return Termination(f"The image {_image(pod)} could not be run: {quoted(terminated.message)}")
    if terminated and terminated.exitCode == FOLDER_REPLACED:
        return Termination(REPLACED, disrupted=True)
    if terminated:
        return Termination(*explain_exit(terminated.exitCode, clean_log(terminated.message or ""), _size(pod)))
    return Termination("Its pod ended, and did not say why.") if is_over else _unrecoverable(pod)


def _unrecoverable(pod: Pod) -> Termination | None:
    assert pod.metadata
    unscheduled, waiting = _condition(pod, "PodScheduled", "False"), state(pod).waiting
    if unscheduled and (claim := re.search(r'persistentvolumeclaim "([^"]+)" not found', unscheduled.message or "")):
        return Termination(
            f"There is no volume claim {claim[1]!r} in the namespace {pod.metadata.namespace}.", fatal=True
        )
    if waiting and (
        waiting.reason in ("ErrImageNeverPull", "InvalidImageName")
        or (waiting.reason in ("ErrImagePull", "ImagePullBackOff") and NO_SUCH_IMAGE.search(waiting.message or ""))
    ):
        advice = "An admin must fix that. The node says"
        return Termination(f"The image {_image(pod)} is missing. {advice}: {quoted(waiting.message)}", fatal=True)
    return None


def delay(pod: Pod) -> str | None:
    """What keeps the pod from starting, if its status says."""
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        # The rest of the message only says that the pod preempts nothing.
        cause = re.split(r" (no new claims to deallocate, )?preemption:", unscheduled.message or "")[0]
        return f"Waiting for a node, as its pod is unschedulable: {quoted(cause)}"
    waiting = state(pod).waiting
    if waiting and waiting.reason in ("ErrImagePull", "ImagePullBackOff"):
        return f"Waiting for the image {_image(pod)}: {quoted(waiting.message)}"
    return f"Waiting for its container: {quoted(waiting.message)}" if waiting and waiting.message else None


def _status(pod: Pod) -> PodStatus:
    return pod.status or PodStatus()


def _condition(pod: Pod, kind: str, value: str) -> PodCondition | None:
    return next((one for one in _status(pod).conditions or [] if (one.type, one.status) == (kind, value)), None)


def _spec(pod: Pod) -> Container:
    assert pod.spec
    return next((one for one in pod.spec.containers if one.name == CONTAINER), pod.spec.containers[0])


def _image(pod: Pod) -> str:
    return str(_spec(pod).image)


def _size(pod: Pod) -> Size:
    limits = ((resources := _spec(pod).resources) and resources.limits) or {}
    cpu, memory = (parse_quantity(limits.get(name)) or 0 for name in ("cpu", "memory"))
    return Size(int(cpu * 1000), int(memory) >> 20)
