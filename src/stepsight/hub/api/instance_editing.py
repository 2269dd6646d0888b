"""Writes what a request asks for into an instance's row."""

import re

from sqlalchemy import select

from stepsight.hub import clock, lifecycle
from stepsight.hub.api.instance_shapes import (
    AutoStop,
    DatasetMount,
    JobLogMount,
    Mount,
    NetworkChoice,
    PayAsYouGo,
    Quota,
    Resources,
)
from stepsight.hub.api.places import locate
from stepsight.hub.api.routing import Call
from stepsight.hub.config import pick
from stepsight.hub.errors import HubError
from stepsight.hub.mounts import find_dataset, is_volume, job_mount_at
from stepsight.hub.sources import absolute_path, relative_path
from stepsight.hub.tables import Instance, InstanceMount, Job
from stepsight.hub.words import Size


def set_resources(call: Call, instance: Instance, resources: Resources) -> None:
    instance.resource_type = resources.type
    instance.instance_type = instance.price_per_hour = instance.pool = instance.priority = None
    if isinstance(resources, PayAsYouGo):
        offer = pick(call.config.instance_types, resources.instance_type, "instance type")
        instance.instance_type, instance.price_per_hour = offer.name, offer.price_per_hour
        lifecycle.resize(instance, offer.size)
        return
    lifecycle.resize(instance, Size.of(resources.vcpus, resources.memory_gib))
    if isinstance(resources, Quota):
        instance.pool, instance.priority = resources.pool, resources.priority


def set_network(instance: Instance, choice: NetworkChoice | None) -> None:
    chosen = (choice.name, choice.subnet, choice.security_group) if choice else (None, None, None)
    instance.network, instance.subnet, instance.security_group = chosen


def set_auto_stop(instance: Instance, auto_stop: AutoStop | None) -> None:
    auto_stop, now = auto_stop or AutoStop.model_validate({}), clock.now()
    if auto_stop.at and auto_stop.at.timestamp() <= now:
        raise HubError(f"The auto-stop time, {auto_stop.at.isoformat()}, has already passed.")
    instance.stop_at = auto_stop.at.timestamp() if auto_stop.at else None
    instance.stop_after_s, instance.stop_idle_s = auto_stop.after_seconds, auto_stop.idle_seconds
    # Whoever sets an idle limit does not expect it to have run out already.
    instance.active_at = now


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


def default_region(call: Call, instance: Instance) -> str | None:
    """The one that its job, pool or network ties it to, if any does."""
    regions: list[str | None] = [mount.job.region for mount in instance.mounts if mount.job]
    regions += (pool.region for pool in call.config.pools if pool.name == instance.pool)
    regions += (network.region for network in call.config.networks if network.name == instance.network)
    return next(iter(regions), None)


def _row(call: Call, mount: Mount, earlier: tuple[InstanceMount, ...]) -> InstanceMount:
    row = InstanceMount(type=mount.type)
    if isinstance(mount, JobLogMount):
        row.path = absolute_path(mount.path, "The job's log path")
        row.job = call.session.scalar(select(Job).filter_by(workspace_id=call.workspace.id, id=mount.job))
        if row.job is None:
            raise HubError(f"There is no job with the id {mount.job!r} in this workspace.")
        holder, _ = job_mount_at(row.job, row.path)
        row.uri = holder["uri"]
        row.dataset = holder["dataset"] and find_dataset(call.session, call.workspace.id, holder["dataset"])
        return row
    row.path = relative_path(mount.path, "The summary path")
    if isinstance(mount, DatasetMount):
        row.dataset = find_dataset(call.session, call.workspace.id, mount.dataset)
    else:
        if is_volume(mount.uri) or mount.uri.startswith("/"):
            raise HubError("An object store's uri starts with s3:// or oss://. Register any other place as a dataset.")
        locate(call, row, mount, earlier)
    return row


def _origin_name(row: InstanceMount) -> str:
    if row.job:
        return row.job.name or row.job.id
    return row.dataset.name if row.dataset else str(row.uri).rpartition("/")[2]


def _unused_name(row: InstanceMount, rows: list[InstanceMount], taken: list[str]) -> str:
    """Named after where it comes from, and after its path too if another mount comes from there."""
    name = _origin_name(row)
    if sum(_origin_name(other) == name for other in rows) > 1:
        name = f"{name}-{row.path}"
    name = re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-._")[:56] or "logs"
    return next(free for free in (name, *(f"{name}-{number}" for number in range(2, 202))) if free not in taken)


def _essence(row: InstanceMount) -> tuple[object, ...]:
    return row.type, row.name, row.path, row.dataset, row.job, row.uri, row.endpoint, row.bucket_region, row.sealed_keys
