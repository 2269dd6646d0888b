"""Records Kubernetes Jobs as the hub's jobs. Their environment is never recorded, because it may hold secrets."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from lightkube.models.batch_v1 import JobStatus
from lightkube.models.core_v1 import Container, PodSpec, Volume, VolumeMount
from lightkube.resources.batch_v1 import Job as KubernetesJob
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stepsight.hub.backends.paths import joined
from stepsight.hub.db import clock
from stepsight.hub.db.tables import InstanceMount, Job
from stepsight.hub.types import ENDED, JobState

# Records of deleted Jobs expire, because a CronJob keeps creating new ones.
KEPT_FOR_S = 30 * 24 * 3600
MAX_IDS = 500
VARIABLE = re.compile(r"\$\(([^)]+)\)")


@dataclass(frozen=True)
class ClusterJob:
    uid: str
    fields: dict[str, Any]
    """The values for the job's database row."""


Jobs = dict[str, ClusterJob]


def describe_job(job: KubernetesJob) -> ClusterJob:
    assert job.metadata and job.metadata.creationTimestamp and job.spec and job.spec.template.spec
    pod, template = job.spec.template.spec, job.spec.template.metadata
    named = ((template and template.annotations) or {}).get("kubectl.kubernetes.io/default-container")
    containers = sorted(pod.containers, key=lambda container: container.name != named)
    state, ended_at = _state(job.status or JobStatus())
    fields = {
        "name": job.metadata.name,
        "host": f"{job.metadata.namespace}/{job.metadata.name}",
        "command": [word.replace("\0", "") for word in (containers[0].command or []) + (containers[0].args or [])],
        "working_dir": containers[0].workingDir or "",
        "mounts": _mounts(pod, containers),
        "state": state,
        "created_at": job.metadata.creationTimestamp.timestamp(),
        "ended_at": ended_at,
        "lost_at": None,
    }
    return ClusterJob(str(job.metadata.uid), fields)


def _state(status: JobStatus) -> tuple[JobState, float | None]:
    for condition in status.conditions or []:
        if condition.status == "True" and condition.type in ("Complete", "Failed"):
            at = condition.lastTransitionTime
            return "succeeded" if condition.type == "Complete" else "failed", at.timestamp() if at else None
    # An "active" pod may still be pending. A pod that has just ended is not counted yet, and must not look pending.
    uncounted = status.uncountedTerminatedPods
    has_run = (
        status.ready or status.succeeded or status.failed or (uncounted and (uncounted.succeeded or uncounted.failed))
    )
    is_suspended = any((one.type, one.status) == ("Suspended", "True") for one in status.conditions or [])
    return "running" if has_run and not is_suspended else "pending", None


def _mounts(pod: PodSpec, containers: list[Container]) -> list[dict[str, Any]]:
    """The first container's mounts, plus those of later containers whose paths are not covered yet."""
    volumes = {volume.name: volume for volume in pod.volumes or []}
    mounts: list[dict[str, Any]] = []
    for container in containers:
        own = [_mount(mount, volumes[mount.name], container) for mount in container.volumeMounts or []]
        taken = [mount["path"] for mount in mounts]
        mounts += (mount for mount in own if not any(map(PurePosixPath(mount["path"]).is_relative_to, taken)))
    return mounts


def _mount(mount: VolumeMount, volume: Volume, container: Container) -> dict[str, Any]:
    """An unreachable mount is recorded too, because it hides whatever a claim has at that path."""
    described = {"path": "/" + _normalise(mount.mountPath), "dataset": None, "uri": None, "sub_path": ""}
    if volume.persistentVolumeClaim is None:
        return {**described, "obstacle": f"the volume {volume.name!r}, which is not a persistent volume claim"}
    values = {one.name: one.value for one in container.env or [] if one.value and not VARIABLE.search(one.value)}
    sub_path = VARIABLE.sub(lambda found: values.get(found[1], found[0]), mount.subPathExpr or "")
    claim = volume.persistentVolumeClaim.claimName
    if VARIABLE.search(sub_path) or ".." in sub_path.split("/"):
        advice = f"Register pvc://{claim} as a dataset, and mount that"
        return {**described, "obstacle": f"the sub-path {mount.subPathExpr}, which only its pods can resolve. {advice}"}
    return {**described, "uri": joined(f"pvc://{claim}", _normalise(sub_path or mount.subPath or ""))}


def _normalise(path: str) -> str:
    return joined(*(part for part in path.split("/") if part != "."))


def record_jobs(session: Session, workspace_id: str, region: str, jobs: Jobs, recorded: Jobs | None) -> None:
    """`jobs` is the namespace's full list. A Job that was deleted keeps its record, because its logs remain."""

    def id_of(uid: str) -> str:
        return f"job-{hashlib.sha256(f'{workspace_id} {region} {uid}'.encode()).hexdigest()[:12]}"

    now = clock.now()
    here = (Job.workspace_id == workspace_id) & (Job.region == region) & Job.owner_id.is_(None)
    changed = [uid for uid in {*jobs, *(recorded or ())} if recorded is None or jobs.get(uid) != recorded.get(uid)]
    query = select(Job).where(here)
    if recorded is not None and len(changed) <= MAX_IDS:
        query = query.where(Job.id.in_(map(id_of, changed)))
    else:
        changed = list(jobs)
    rows = {row.id: row for row in session.scalars(query)}
    for job in (jobs[uid] for uid in changed if uid in jobs):
        if (row := rows.pop(id_of(job.uid), None)) is None:
            session.add(row := Job(id=id_of(job.uid), workspace_id=workspace_id, region=region))
        for name, value in job.fields.items():
            setattr(row, name, value)
    for row in rows.values():
        # A running Job that disappeared is "lost", not "failed": it may have succeeded while no hub was watching.
        row.state, row.lost_at = row.state if row.state in ENDED else "lost", row.lost_at or now
    mounted = select(InstanceMount.job_id).where(InstanceMount.job_id.is_not(None))
    session.execute(delete(Job).where(here, Job.lost_at < now - KEPT_FOR_S, Job.id.not_in(mounted)))
