"""Datasets: folders and bucket prefixes that a workspace has registered under a name."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select

from stepsight.hub.api.locations import BucketCredentials, LocationFields, encrypt_credentials, set_location
from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import NameSearch, Page, contains_filter, paginate, to_datetime
from stepsight.hub.auth.access import Permission, may_manage, may_see
from stepsight.hub.config.schema import pick
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount
from stepsight.hub.errors import ConflictError, HubError, format_names
from stepsight.hub.instances.mounts import volume_source
from stepsight.hub.instances.uris import is_volume
from stepsight.hub.types import Name, StrictModel, Text

routes = ApiRoutes("datasets")
COLLECTION = "/workspaces/{workspace}/datasets"
ITEM = COLLECTION + "/{dataset}"


class NewDataset(LocationFields):
    name: Name
    description: Text = ""
    network: Name | None = Field(None, description="The network that it lives in; only instances there can mount it")


class DatasetChange(StrictModel):
    description: Text | None = None
    credentials: BucketCredentials | None = Field(None, description="Instances use them from their next start")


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


@routes.get(COLLECTION, Permission.MEMBER)
def list_datasets(context: RequestContext, query: Annotated[NameSearch, Query()]) -> Page[DatasetView]:
    found = select(Dataset).where(
        Dataset.workspace_id == context.workspace.id, *contains_filter(Dataset.name, query.search)
    )
    return paginate(context.session, found.order_by(Dataset.name), query, lambda dataset: _view(context, dataset))


@routes.post(COLLECTION, Permission.DEVELOPER, slow=True)
def create_dataset(context: RequestContext, body: NewDataset) -> DatasetView:
    dataset = Dataset(name=body.name, description=body.description, network=body.network)
    set_location(context, dataset, body)
    if body.network:
        pick(context.config.networks, body.network, "network")
    if is_volume(dataset.uri):
        volume_source(context.hub, context.workspace.name, str(dataset.uri)).check()
    context.begin_writing()
    if context.session.scalar(select(Dataset.id).filter_by(workspace_id=context.workspace.id, name=body.name)):
        raise ConflictError(f"There is already a dataset {body.name!r} in {context.workspace.name}.")
    dataset.workspace_id, dataset.owner = context.workspace.id, context.user
    context.session.add(dataset)
    context.session.flush()
    context.target, context.detail = body.name, str(dataset.uri)
    return _view(context, dataset)


@routes.get(ITEM, Permission.MEMBER)
def get_dataset(context: RequestContext) -> DatasetView:
    return _view(context, context.dataset)


@routes.patch(ITEM, Permission.CREATOR)
def change_dataset(context: RequestContext, body: DatasetChange) -> DatasetView:
    if body.description is not None:
        context.dataset.description = body.description
    if body.credentials:
        if is_volume(context.dataset.uri):
            raise HubError("A folder takes no credentials.")
        context.dataset.sealed_keys = encrypt_credentials(context, body.credentials)
    context.detail = ", ".join(sorted(body.model_fields_set))
    return _view(context, context.dataset)


@routes.delete(ITEM, Permission.CREATOR)
def delete_dataset(context: RequestContext) -> None:
    """Fails if an instance mounts the dataset. Its files are not touched."""
    refuse_if_mounted(context, InstanceMount.dataset_id == context.dataset.id)
    context.session.delete(context.dataset)


def refuse_if_mounted(context: RequestContext, which: ColumnElement[bool]) -> None:
    mounting = select(Instance).where(Instance.id.in_(select(InstanceMount.instance_id).where(which)))
    if instances := context.session.scalars(mounting.order_by(Instance.name)).all():
        names = (str(instance.name) if may_see(context, instance) else "(a private one)" for instance in instances)
        raise ConflictError(f"Instances still mount it. Change or delete them first: {format_names(names)}.")


def _view(context: RequestContext, dataset: Dataset) -> DatasetView:
    return DatasetView(
        name=dataset.name,
        description=dataset.description,
        uri=str(dataset.uri),
        endpoint=dataset.endpoint,
        bucket_region=dataset.bucket_region,
        has_credentials=dataset.sealed_keys is not None,
        network=dataset.network,
        owner=dataset.owner.name,
        created_at=to_datetime(dataset.created_at),
        can_manage=may_manage(context, dataset),
    )
