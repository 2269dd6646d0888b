"""Training jobs. The hub only records them. Their runner or their cluster reports their state."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import or_, select

from stepsight.hub.api.datasets import refuse_if_mounted
from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import (
    Link,
    NameSearch,
    Page,
    Seconds,
    contains_filter,
    paginate,
    to_datetime,
    to_optional_datetime,
)
from stepsight.hub.auth.access import Permission, may_manage
from stepsight.hub.backends.paths import absolute_path, relative_path
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Dataset, InstanceMount, Job
from stepsight.hub.errors import ConflictError, HubError
from stepsight.hub.instances.log_paths import named_log_paths
from stepsight.hub.instances.mounts import (
    dataset_problem,
    find_dataset,
    job_mount_at,
    job_problem,
    reachable_mounts,
    volume_source,
)
from stepsight.hub.instances.uris import clean_uri, is_volume
from stepsight.hub.types import ENDED, JobState, Line, Name, StrictModel

routes = ApiRoutes("jobs")
COLLECTION = "/workspaces/{workspace}/jobs"
ITEM = COLLECTION + "/{job}"


class JobMount(StrictModel):
    """What the job sees at `path`: a dataset, a folder under a mount root, or a volume claim."""

    path: Line
    dataset: Name | None = None
    uri: Line | None = None
    sub_path: Line = ""


class JobReport(StrictModel):
    state: JobState = "running"
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**31, strict=True)] | None = None
    lost_after_seconds: Seconds | None = Field(
        None, description="A running job is `lost` after this long without a report"
    )


class NewJob(JobReport):
    name: Line = ""
    region: Name | None = None
    command: list[Annotated[str, Field(max_length=200_000)]] = Field([], max_length=10_000)
    host: Line = ""
    working_dir: Line = Field("", description="Where the command's relative paths start")
    mounts: list[JobMount] = Field([], max_length=100)


class JobMountView(BaseModel):
    path: str
    dataset: str | None
    uri: str | None
    sub_path: str
    problem: str | None = Field(None, description="Set if its dataset is gone", exclude_if=lambda text: text is None)


class JobView(BaseModel):
    id: str
    name: str
    state: str
    exit_code: int | None
    region: str
    command: list[str]
    host: str
    mounts: list[JobMountView]
    log_path: str | None = Field(description="Where its command line says that its logs go, if the hub can read there")
    link: Link
    owner: str
    from_cluster: bool = Field(description="Whether it is a Kubernetes Job. If so, `host` is its namespace and name")
    created_at: datetime
    ended_at: datetime | None
    dashboards_off: str | None = Field(description="Why no instance can show this job, if none can")
    can_manage: bool


class JobFilter(NameSearch):
    state: JobState | None = None


@routes.get(COLLECTION, Permission.MEMBER)
def list_jobs(context: RequestContext, query: Annotated[JobFilter, Query()]) -> Page[JobView]:
    """Newest first."""
    found = select(Job).where(Job.workspace_id == context.workspace.id).order_by(Job.created_at.desc(), Job.id)
    if query.search:
        found = found.where(or_(*contains_filter(Job.name, query.search), *contains_filter(Job.id, query.search)))
    if query.state:
        found = found.where(Job.state == query.state)
    datasets = _datasets(context)
    return paginate(context.session, found, query, lambda job: _view(context, job, datasets))


@routes.post(COLLECTION, Permission.DEVELOPER, slow=True)
def create_job(context: RequestContext, body: NewJob) -> JobView:
    """Record a job. The command is only shown, never run."""
    mounts = [_checked(context, mount) for mount in body.mounts]
    if len({mount["path"] for mount in mounts}) < len(mounts):
        raise HubError("Two of the job's mounts have the same path.")
    region = context.config.region(body.region).name
    context.begin_writing()
    job = Job(workspace_id=context.workspace.id, owner=context.user, region=region, mounts=mounts)
    job.name, job.command, job.host, job.working_dir = body.name, body.command, body.host, body.working_dir
    names = {mount.dataset for mount in body.mounts if mount.dataset}
    job.dataset_places = {name: find_dataset(context.session, context.workspace.id, name).location for name in names}
    _apply(job, body)
    context.session.add(job)
    context.session.flush()
    context.target, context.detail = job.id, job.name
    return _view(context, job)


@routes.get(ITEM, Permission.MEMBER)
def get_job(context: RequestContext) -> JobView:
    return _view(context, context.job)


@routes.patch(ITEM, Permission.CREATOR)
def report_job(context: RequestContext, body: JobReport) -> JobView:
    """Report a job's state. A job that has ended cannot change state."""
    if context.job.owner is None:
        raise ConflictError(f"{context.job.id} is a Job of the cluster, which alone reports on it.")
    if context.job.state in ENDED and body.state != context.job.state:
        raise ConflictError(f"{context.job.id} has already ended, as {context.job.state}.")
    if body.state == context.job.state:
        context.action = None  # A heartbeat.
    _apply(context.job, body)
    context.detail = body.state
    return _view(context, context.job)


@routes.delete(ITEM, Permission.CREATOR)
def delete_job(context: RequestContext) -> None:
    """Delete a job's record. Fails if an instance mounts the job."""
    if context.job.owner is None and context.job.lost_at is None:
        raise ConflictError(
            f"{context.job.host} still exists in the cluster, so it would reappear. Delete it there first."
        )
    refuse_if_mounted(context, InstanceMount.job_id == context.job.id)
    context.session.delete(context.job)


def _apply(job: Job, report: JobReport) -> None:
    now = clock.now()
    job.state = report.state
    job.exit_code = job.exit_code if report.exit_code is None else report.exit_code
    job.lost_at = report.lost_after_seconds and now + report.lost_after_seconds
    if report.state in ENDED:
        job.ended_at = job.ended_at or now


def _checked(context: RequestContext, mount: JobMount) -> dict[str, Any]:
    path, sub_path = absolute_path(mount.path, "A job's mount path"), relative_path(mount.sub_path, "The sub-path")
    if (mount.dataset is None) == (mount.uri is None):
        raise HubError(f"The job's mount at {path} needs either a dataset or a uri.")
    uri = None if mount.uri is None else clean_uri(mount.uri)
    if uri is not None:
        if not is_volume(uri):
            raise HubError("A job mounts a bucket through a dataset, which holds its keys. Register it as one.")
        volume_source(context.hub, context.workspace.name, uri, sub_path).check()
    return {"path": path, "dataset": mount.dataset, "uri": uri, "sub_path": sub_path}


def _datasets(context: RequestContext) -> dict[str, Dataset]:
    return {
        one.name: one for one in context.session.scalars(select(Dataset).filter_by(workspace_id=context.workspace.id))
    }


def _log_path(job: Job, mounts: list[JobMountView]) -> str | None:
    readable = {mount.path for mount in mounts if not mount.problem}
    for path in named_log_paths(job.command, job.working_dir):
        with suppress(HubError):
            if job_mount_at(job, path)[0]["path"] in readable:
                return path
    return None


def _view(context: RequestContext, job: Job, datasets: Mapping[str, Dataset] | None = None) -> JobView:
    datasets = _datasets(context) if datasets is None else datasets
    mounts = [JobMountView(**mount) for mount in reachable_mounts(job)]
    for mount in mounts:
        mount.problem = mount.dataset and dataset_problem(job, mount.dataset, datasets.get(mount.dataset))
    all_gone = mounts[0].problem if mounts and all(mount.problem for mount in mounts) else None
    return JobView(
        id=job.id,
        name=job.name,
        state=job.state,
        exit_code=job.exit_code,
        region=job.region,
        command=job.command,
        host=job.host,
        mounts=mounts,
        log_path=_log_path(job, mounts),
        link=context.config.link(f"/#/{context.workspace.name}/jobs/{job.id}"),
        owner=job.owner.name if job.owner else "kubernetes",
        from_cluster=job.owner is None,
        created_at=to_datetime(job.created_at),
        ended_at=to_optional_datetime(job.ended_at),
        dashboards_off=job_problem(context.config, job) or all_gone,
        can_manage=may_manage(context, job),
    )
