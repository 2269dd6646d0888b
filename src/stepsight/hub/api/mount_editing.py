"""An instance's mounts, from what a request asks for: their rows, their names, and the keys that they keep."""

import re
from typing import cast

from sqlalchemy import select

from stepsight.hub.api.locations import locate
from stepsight.hub.api.mount_schemas import DatasetMount, JobLogMount, Mount, MountType, MountView, ObjectStoreMount
from stepsight.hub.api.routing import Call
from stepsight.hub.backends.sources import absolute_path, relative_path
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount, Job
from stepsight.hub.errors import HubError
from stepsight.hub.instances.mounts import dataset_obstacle, find_dataset, is_volume, job_mount_at

Rows = tuple[InstanceMount, ...]


def set_mounts(call: Call, instance: Instance, mounts: list[Mount]) -> bool:
    """Whether they differ from what it had."""
    earlier = tuple(instance.mounts)
    rows = [_row(call, mount, earlier) for mount in mounts]
    taken = [mount.name for mount in mounts if mount.name]
    if len(set(taken)) < len(taken):
        raise HubError("Two mounts have the same name, so their runs could not be told apart.")
    for position, (row, mount) in enumerate(zip(rows, mounts, strict=True)):
        row.position, row.name = position, mount.name or _unused_name(row, rows, taken)
        taken.append(row.name)
    instance.mounts = rows
    return list(map(_essence, rows)) != list(map(_essence, earlier))


def mount_view(call: Call, mount: InstanceMount) -> MountView:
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
        credentials_scope=_scope_of_keys(call, mount) if mount.sealed_keys else None,
    )


def _row(call: Call, mount: Mount, earlier: Rows) -> InstanceMount:
    row = InstanceMount(type=mount.type)
    if isinstance(mount, JobLogMount):
        _point_at_job(call, row, mount)
        return row
    row.path = relative_path(mount.path, "The summary path")
    if isinstance(mount, DatasetMount):
        row.dataset = find_dataset(call.session, call.workspace.id, mount.dataset)
        return row
    if is_volume(mount.uri) or mount.uri.startswith("/"):
        raise HubError("A bucket's path starts with s3:// or oss://. Register any other place as a dataset.")
    row.keys_by = call.user.id if mount.credentials else None
    locate(call, row, mount, lambda: _keep_keys(call, row, mount, earlier))
    return row


def _point_at_job(call: Call, row: InstanceMount, mount: JobLogMount) -> None:
    row.path = absolute_path(mount.path, "The job's log path")
    row.job = call.session.scalar(select(Job).filter_by(workspace_id=call.workspace.id, id=mount.job))
    if row.job is None:
        raise HubError(f"There is no job with the id {mount.job!r} in this workspace.")
    holder, _ = job_mount_at(row.job, row.path)
    row.uri = holder["uri"]
    if name := holder["dataset"]:
        row.dataset = call.session.scalar(select(Dataset).filter_by(workspace_id=call.workspace.id, name=name))
        if obstacle := dataset_obstacle(row.job, name, row.dataset):
            raise HubError(obstacle)


def _keep_keys(call: Call, row: InstanceMount, mount: ObjectStoreMount, earlier: Rows) -> str | None:
    holders = [other for other in earlier if other.sealed_keys]
    if mount.credentials_of is None:
        holder = next((other for other in holders if other.place == row.place), None)
    elif holder := next((other for other in holders if other.name == mount.credentials_of), None):
        scope = _scope_of_keys(call, holder)
        if row.endpoint != holder.endpoint or not f"{row.uri}/".startswith(f"{scope}/"):
            raise HubError(f"Give credentials for {row.uri}: the saved ones serve only {scope} at {holder.endpoint}.")
    else:
        raise HubError(f"Give credentials for {row.uri}: there is no mount {mount.credentials_of!r} that has any.")
    if holder is None:
        return None
    row.keys_by = holder.keys_by
    return holder.sealed_keys


def _scope_of_keys(call: Call, mount: InstanceMount) -> str:
    """Whoever gave them may point them anywhere in the bucket. To others they open no more than they do already."""
    uri = str(mount.uri)
    return "/".join(uri.split("/")[:3]) if mount.keys_by == call.user.id else uri


def _origin_name(row: InstanceMount) -> str:
    if row.job:
        return row.job.name or row.job.id
    return row.dataset.name if row.dataset else str(row.uri).rpartition("/")[2]


def _source_name(row: InstanceMount, *, with_path: bool) -> str:
    name = f"{_origin_name(row)}-{row.path}" if with_path else _origin_name(row)
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-._")[:56] or "logs"


def _unused_name(row: InstanceMount, rows: list[InstanceMount], taken: list[str]) -> str:
    """Named after where it comes from, and after its path too if another mount comes from there."""
    name = _source_name(row, with_path=sum(_origin_name(other) == _origin_name(row) for other in rows) > 1)
    return next(free for free in (name, *(f"{name}-{number}" for number in range(2, 202))) if free not in taken)


def _essence(row: InstanceMount) -> tuple[object, ...]:
    return row.type, row.name, row.path, row.dataset, row.job, row.uri, row.endpoint, row.bucket_region, row.sealed_keys
