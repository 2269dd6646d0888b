"""Instances: create, list, change, start, stop and delete."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import selectinload

from stepsight.hub.api import instance_editing as editing
from stepsight.hub.api.instance_schemas import (
    InstanceChange,
    InstanceFilter,
    InstanceView,
    NewInstance,
    instance_view,
    network_of,
)
from stepsight.hub.api.mount_editing import set_mounts
from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, containing, paged
from stepsight.hub.auth.access import Need, visible_instances
from stepsight.hub.backends.base import Key, Site
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount, User
from stepsight.hub.errors import ConflictError
from stepsight.hub.instances import admission, lifecycle
from stepsight.hub.instances.mounts import sources_of
from stepsight.hub.types import HOLDING, WANTED

routes = RouteGroup("instances")
ALL = "/workspaces/{workspace}/instances"
ONE = ALL + "/{instance}"
# Changing any other field needs no check of what the instance may use and read.
SUBSTANCE = {"mounts", "resources", "network", "region"}


class LogsView(BaseModel):
    text: str


@routes.get(ALL, Need.MEMBER)
def list_instances(call: Call, query: Annotated[InstanceFilter, Query()]) -> Page[InstanceView]:
    """Those that you can see, newest first."""
    found = select(Instance).where(visible_instances(call), *containing(Instance.name, query.search))
    if query.status:
        found = found.where(Instance.status == query.status)
    if query.resources:
        found = found.where(Instance.resource_type == query.resources)
    if query.owner:
        found = found.where(Instance.owner_id.in_(select(User.id).where(User.name == query.owner)))
    if query.job:
        found = found.where(_mounting(InstanceMount.job_id == query.job))
    if query.dataset:
        named = select(Dataset.id).where(Dataset.workspace_id == call.workspace.id, Dataset.name == query.dataset)
        found = found.where(_mounting(InstanceMount.dataset_id == named.scalar_subquery()))
    found = found.order_by(Instance.created_at.desc(), Instance.id)
    loading = selectinload(Instance.mounts), selectinload(Instance.owner)
    return paged(call.session, found, query, lambda instance: instance_view(call, instance), *loading)


def _mounting(which: ColumnElement[bool]) -> ColumnElement[bool]:
    return Instance.id.in_(select(InstanceMount.instance_id).where(which))


@routes.post(ALL, Need.DEVELOPER, slow=True)
def create_instance(call: Call, body: NewInstance) -> InstanceView:
    """Create an instance, and start it."""

    def build() -> Instance:
        if call.session.scalar(select(Instance.id).filter_by(workspace_id=call.workspace.id, name=body.name)):
            raise ConflictError(f"There is already an instance {body.name!r} in {call.workspace.name}.")
        instance = Instance(name=body.name, description=body.description, visibility=body.visibility, status="stopped")
        instance.workspace_id, instance.owner = call.workspace.id, call.user
        set_mounts(call, instance, body.mounts)
        editing.set_resources(call, instance, body.resources)
        editing.set_network(instance, body.network)
        editing.set_auto_stop(instance, body.auto_stop)
        instance.region = call.config.region(body.region or editing.default_region(call, instance)).name
        return instance

    call.target, call.detail = body.name, body.resources.type.replace("_", "-")
    _rehearse(call, build())
    call.begin_writing()
    call.session.add(instance := build())
    call.session.flush()
    lifecycle.start(call.session, call.config, instance, call.user)
    return instance_view(call, instance)


@routes.get(ONE, Need.MEMBER)
def get_instance(call: Call) -> InstanceView:
    return instance_view(call, call.instance)


@routes.patch(ONE, Need.CREATOR, slow=True)
def change_instance(call: Call, body: InstanceChange) -> InstanceView:
    """New mounts or another network restart a running dashboard. Resources and region change only while stopped."""
    given = body.model_fields_set
    call.detail = ", ".join(sorted(given))
    if given & SUBSTANCE:
        _change_substance(call, body)
        _rehearse(call, call.instance)
    call.begin_writing()
    instance = call.instance
    if given & SUBSTANCE and _change_substance(call, body) and instance.status in WANTED:
        lifecycle.relaunch(call.session, call.instance, "Restarting to take up the change.")
    if "auto_stop" in given:
        editing.set_auto_stop(instance, body.auto_stop)
    instance.visibility = body.visibility or instance.visibility
    instance.description = instance.description if body.description is None else body.description
    call.session.flush()
    return instance_view(call, instance)


def _change_substance(call: Call, body: InstanceChange) -> bool:
    """Whether a board would have to be restarted for it."""
    instance = call.instance
    held, network = _holding(instance), network_of(instance)
    remounted = body.mounts is not None and set_mounts(call, instance, body.mounts)
    if body.resources:
        editing.set_resources(call, instance, body.resources)
    if "network" in body.model_fields_set:
        editing.set_network(instance, body.network)
    instance.region = body.region or editing.default_region(call, instance) or instance.region
    if instance.status in HOLDING and _holding(instance) != held:
        raise ConflictError(f"{instance.name} is {instance.status}. Stop it to change its resources or region.")
    if instance.status == "queued" and instance.resource_type != "quota":
        raise ConflictError(f"{instance.name} is queued. Stop it to take it out of its pool.")
    return remounted or network_of(instance) != network


def _holding(instance: Instance) -> tuple[object, ...]:
    return instance.resource_type, instance.size, instance.instance_type, instance.pool, instance.region


def _rehearse(call: Call, draft: Instance) -> None:
    """Check a draft made on the snapshot, where a slow disk or name server holds up nobody else."""
    admission.check_entitlement(call.config, draft, draft.owner, call.user)
    for source in sources_of(call.hub, draft, call.workspace.name):
        source.check()


@routes.post(ONE + "/start", Need.CREATOR, status=200)
def start_instance(call: Call) -> InstanceView:
    """Does nothing if it is already queued, starting or running."""
    sources_of(call.hub, call.instance, call.workspace.name)  # Refuses at once what an admin has since forbidden.
    lifecycle.start(call.session, call.config, call.instance, call.user)
    return instance_view(call, call.instance)


@routes.post(ONE + "/stop", Need.CREATOR, status=200)
def stop_instance(call: Call) -> InstanceView:
    """Does nothing if it is already stopping or stopped."""
    is_own = call.user.id == call.instance.owner_id
    lifecycle.stop(call.session, call.instance, None if is_own else f"Stopped by {call.user.name}.")
    return instance_view(call, call.instance)


@routes.delete(ONE, Need.CREATOR)
def delete_instance(call: Call) -> None:
    """Stop it and forget it. Its usage stays on record, and no log file is touched."""
    lifecycle.delete(call.session, call.instance)


@routes.get(ONE + "/logs", Need.MEMBER)
def get_instance_logs(call: Call) -> LogsView:
    """The end of what its boards have printed, across restarts."""
    instance = call.instance
    if instance.launched_at is None:
        return LogsView(text=instance.log)
    earlier, copied = instance.log, instance.board_log
    live = call.hub.backend.read_log(Key(instance.id, instance.generation), Site(instance.region, call.workspace.name))
    return LogsView(text=earlier + (copied if live is None else live))
