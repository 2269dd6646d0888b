"""Builds an instance's mount rows from a request, with their names and any saved credentials."""

import re
from typing import cast

from sqlalchemy import select

from stepsight.hub.api.locations import set_location
from stepsight.hub.api.mount_schemas import (
    DatasetMount,
    JobLogMount,
    MountRequest,
    MountType,
    MountView,
    ObjectStoreMount,
)
from stepsight.hub.api.routing import RequestContext
from stepsight.hub.backends.paths import absolute_path, relative_path
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount, Job
from stepsight.hub.errors import HubError
from stepsight.hub.instances.mounts import dataset_problem, find_dataset, job_mount_at
from stepsight.hub.instances.uris import is_volume

Rows = tuple[InstanceMount, ...]


def set_mounts(context: RequestContext, instance: Instance, mounts: list[MountRequest]) -> bool:
    """Replace the instance's mounts. Returns whether they changed."""
    earlier = tuple(instance.mounts)
    rows = [_row(context, mount, earlier) for mount in mounts]
    taken = [mount.name for mount in mounts if mount.name]
    if len(set(taken)) < len(taken):
        raise HubError("Two mounts have the same name, so their runs could not be told apart.")
    for position, (row, mount) in enumerate(zip(rows, mounts, strict=True)):
        row.position, row.name = position, mount.name or _unused_name(row, rows, taken)
        taken.append(row.name)
    instance.mounts = rows
    return list(map(_launch_fields, rows)) != list(map(_launch_fields, earlier))


def mount_view(context: RequestContext, mount: InstanceMount) -> MountView:
    usual = (_source_name(mount, with_path=with_path) for with_path in (False, True))
    return MountView(
        type=cast(MountType, mount.type),
        name=mount.name,
        named_after_source=any(re.fullmatch(rf"{re.escape(name)}(-\d+)?", mount.name) for name in usual),
        path=mount.path,
        dataset=mount.dataset.name if mount.dataset else None,
        job=mount.job_id,
        uri=mount.uri,
        endpoint=mount.endpoint,
        bucket_region=mount.bucket_region,
        has_credentials=mount.sealed_keys is not None,
        credentials_scope=_scope_of_keys(context, mount) if mount.sealed_keys else None,
    )


def _row(context: RequestContext, mount: MountRequest, earlier: Rows) -> InstanceMount:
    row = InstanceMount(type=mount.type)
    if isinstance(mount, JobLogMount):
        _point_at_job(context, row, mount)
        return row
    row.path = relative_path(mount.path, "The summary path")
    if isinstance(mount, DatasetMount):
        row.dataset = find_dataset(context.session, context.workspace.id, mount.dataset)
        return row
    if is_volume(mount.uri) or mount.uri.startswith("/"):
        raise HubError("A bucket's path starts with s3:// or oss://. Register any other place as a dataset.")
    row.keys_by = context.user.id if mount.credentials else None
    set_location(context, row, mount, lambda: _keep_keys(context, row, mount, earlier))
    return row


def _point_at_job(context: RequestContext, row: InstanceMount, mount: JobLogMount) -> None:
    row.path = absolute_path(mount.path, "The job's log path")
    row.job = context.session.scalar(select(Job).filter_by(workspace_id=context.workspace.id, id=mount.job))
    if row.job is None:
        raise HubError(f"There is no job with the id {mount.job!r} in this workspace.")
    owning_mount, _ = job_mount_at(row.job, row.path)
    row.uri = owning_mount["uri"]
    if name := owning_mount["dataset"]:
        row.dataset = context.session.scalar(select(Dataset).filter_by(workspace_id=context.workspace.id, name=name))
        if problem := dataset_problem(row.job, name, row.dataset):
            raise HubError(problem)


def _keep_keys(context: RequestContext, row: InstanceMount, mount: ObjectStoreMount, earlier: Rows) -> str | None:
    with_keys = [other for other in earlier if other.sealed_keys]
    if mount.credentials_of is None:
        owning_mount = next((other for other in with_keys if other.location == row.location), None)
    elif owning_mount := next((other for other in with_keys if other.name == mount.credentials_of), None):
        scope = _scope_of_keys(context, owning_mount)
        if row.endpoint != owning_mount.endpoint or not f"{row.uri}/".startswith(f"{scope}/"):
            raise HubError(
                f"Give credentials for {row.uri}: the saved ones serve only {scope} at {owning_mount.endpoint}."
            )
    else:
        raise HubError(f"Give credentials for {row.uri}: there is no mount {mount.credentials_of!r} that has any.")
    if owning_mount is None:
        return None
    row.keys_by = owning_mount.keys_by
    return owning_mount.sealed_keys


def _scope_of_keys(context: RequestContext, mount: InstanceMount) -> str:
    """The user who supplied the keys may reuse them in the whole bucket. Others may only use the current path."""
    uri = str(mount.uri)
    return "/".join(uri.split("/")[:3]) if mount.keys_by == context.user.id else uri


def _origin_name(row: InstanceMount) -> str:
    if row.job:
        return row.job.name or row.job.id
    return row.dataset.name if row.dataset else str(row.uri).rpartition("/")[2]


def _source_name(row: InstanceMount, *, with_path: bool) -> str:
    name = f"{_origin_name(row)}-{row.path}" if with_path else _origin_name(row)
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-._")[:56] or "logs"


def _unused_name(row: InstanceMount, rows: list[InstanceMount], taken: list[str]) -> str:
    """A mount is named after its source, plus its path if another mount has the same source."""
    name = _source_name(row, with_path=sum(_origin_name(other) == _origin_name(row) for other in rows) > 1)
    return next(free for free in (name, *(f"{name}-{number}" for number in range(2, 202))) if free not in taken)


def _launch_fields(row: InstanceMount) -> tuple[object, ...]:
    return row.type, row.name, row.path, row.dataset, row.job, row.uri, row.endpoint, row.bucket_region, row.sealed_keys
