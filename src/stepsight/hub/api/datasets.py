"""Datasets: folders and bucket prefixes that a workspace has registered under a name."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select

from stepsight.hub.api.locations import Credentials, Place, locate, sealed
from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, Search, containing, moment, paged
from stepsight.hub.auth.access import Need, may_manage, may_see
from stepsight.hub.config.schema import pick
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount
from stepsight.hub.errors import ConflictError, HubError, listed
from stepsight.hub.instances.mounts import is_volume, volume_source
from stepsight.hub.types import Name, Strict, Text

routes = RouteGroup("datasets")
ALL = "/workspaces/{workspace}/datasets"
ONE = ALL + "/{dataset}"


class NewDataset(Place):
    name: Name
    description: Text = ""
    network: Name | None = Field(None, description="The network that it lives in; only instances there can mount it")


class DatasetChange(Strict):
    description: Text | None = None
    credentials: Credentials | None = Field(None, description="Instances take them up at their next start")


class DatasetView(BaseModel):
    name: str
    description: str
    uri: str
    endpoint: str | None
    bucket_region: str | None
    has_credentials: bool
    network: str | None
    owner: str
    created_at: datetime
    can_manage: bool


@routes.get(ALL, Need.MEMBER)
def list_datasets(call: Call, query: Annotated[Search, Query()]) -> Page[DatasetView]:
    found = select(Dataset).where(Dataset.workspace_id == call.workspace.id, *containing(Dataset.name, query.search))
    return paged(call.session, found.order_by(Dataset.name), query, lambda dataset: _view(call, dataset))


@routes.post(ALL, Need.DEVELOPER, slow=True)
def create_dataset(call: Call, body: NewDataset) -> DatasetView:
    dataset = Dataset(name=body.name, description=body.description, network=body.network)
    locate(call, dataset, body)
    if body.network:
        pick(call.config.networks, body.network, "network")
    if is_volume(dataset.uri):
        volume_source(call.hub, call.workspace.name, str(dataset.uri)).check()
    call.begin_writing()
    if call.session.scalar(select(Dataset.id).filter_by(workspace_id=call.workspace.id, name=body.name)):
        raise ConflictError(f"There is already a dataset {body.name!r} in {call.workspace.name}.")
    dataset.workspace_id, dataset.owner = call.workspace.id, call.user
    call.session.add(dataset)
    call.session.flush()
    call.target, call.detail = body.name, str(dataset.uri)
    return _view(call, dataset)


@routes.get(ONE, Need.MEMBER)
def get_dataset(call: Call) -> DatasetView:
    return _view(call, call.dataset)


@routes.patch(ONE, Need.CREATOR)
def change_dataset(call: Call, body: DatasetChange) -> DatasetView:
    if body.description is not None:
        call.dataset.description = body.description
    if body.credentials:
        if is_volume(call.dataset.uri):
            raise HubError("A folder takes no credentials.")
        call.dataset.sealed_keys = sealed(call, body.credentials)
    call.detail = ", ".join(sorted(body.model_fields_set))
    return _view(call, call.dataset)


@routes.delete(ONE, Need.CREATOR)
def delete_dataset(call: Call) -> None:
    """No instance may mount it. Its files are not touched."""
    refuse_if_mounted(call, InstanceMount.dataset_id == call.dataset.id)
    call.session.delete(call.dataset)


def refuse_if_mounted(call: Call, which: ColumnElement[bool]) -> None:
    mounting = select(Instance).where(Instance.id.in_(select(InstanceMount.instance_id).where(which)))
    if instances := call.session.scalars(mounting.order_by(Instance.name)).all():
        names = (str(instance.name) if may_see(call, instance) else "(a private one)" for instance in instances)
        raise ConflictError(f"Instances still mount it. Change or delete them first: {listed(names)}.")


def _view(call: Call, dataset: Dataset) -> DatasetView:
    return DatasetView(
        name=dataset.name,
        description=dataset.description,
        uri=str(dataset.uri),
        endpoint=dataset.endpoint,
        bucket_region=dataset.bucket_region,
        has_credentials=dataset.sealed_keys is not None,
        network=dataset.network,
        owner=dataset.owner.name,
        created_at=moment(dataset.created_at),
        can_manage=may_manage(call, dataset),
    )
