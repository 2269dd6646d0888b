"""The request and reply schemas of an instance's mounts."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from stepsight.hub.api.locations import LocationFields
from stepsight.hub.types import Line, Name, StrictModel

MAX_MOUNTS = 100
MountType = Literal["dataset", "object_store", "job"]
RunPrefix = Annotated[Name | None, Field(description="With several mounts, the prefix of this mount's run names")]


class DatasetMount(StrictModel):
    type: Literal["dataset"]
    dataset: Name
    path: Line = Field("", description="The summary path, relative to the dataset")
    name: RunPrefix = None


class ObjectStoreMount(LocationFields):
    type: Literal["object_store"]
    path: Line = Field("", description="The summary path, relative to the uri")
    name: RunPrefix = None
    credentials_of: Name | None = Field(None, description="In a change: the name of the mount whose keys to keep")


class JobLogMount(StrictModel):
    type: Literal["job"]
    job: Name
    path: Line = Field(description="The full log path, as the job sees it")
    name: RunPrefix = None


MountRequest = Annotated[DatasetMount | ObjectStoreMount | JobLogMount, Field(discriminator="type")]
MountRequests = Annotated[list[MountRequest], Field(min_length=1, max_length=MAX_MOUNTS)]


class MountView(BaseModel):
    type: MountType
    name: str
    named_after_source: bool = Field(description="If true, omit the name when you change the source")
    path: str
    dataset: str | None
    job: str | None
    uri: str | None
    endpoint: str | None
    bucket_region: str | None
    has_credentials: bool
    credentials_scope: str | None = Field(
        description="The prefix within which you can change the uri and keep the keys"
    )
