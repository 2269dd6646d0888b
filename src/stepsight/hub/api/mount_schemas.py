"""An instance's mounts as requests give them and replies show them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from stepsight.hub.api.locations import Place
from stepsight.hub.types import Line, Name, Strict

MOST_MOUNTS = 100
MountType = Literal["dataset", "object_store", "job"]
RunPrefix = Annotated[Name | None, Field(description="With several mounts, what this one's runs are named under")]


class DatasetMount(Strict):
    type: Literal["dataset"]
    dataset: Name
    path: Line = Field("", description="The summary path, relative to the dataset")
    name: RunPrefix = None


class ObjectStoreMount(Place):
    type: Literal["object_store"]
    path: Line = Field("", description="The summary path, relative to the uri")
    name: RunPrefix = None
    credentials_of: Name | None = Field(None, description="In a change: the name of the mount whose keys to keep")


class JobLogMount(Strict):
    type: Literal["job"]
    job: Name
    path: Line = Field(description="The full log path, as the job sees it")
    name: RunPrefix = None


Mount = Annotated[DatasetMount | ObjectStoreMount | JobLogMount, Field(discriminator="type")]
Mounts = Annotated[list[Mount], Field(min_length=1, max_length=MOST_MOUNTS)]


class MountView(BaseModel):
    type: MountType
    name: str
    named_after_source: bool = Field(description="Then leave the name out when you change the source")
    path: str
    dataset: str | None
    job: str | None
    uri: str | None
    endpoint: str | None
    bucket_region: str | None
    has_credentials: bool
    credentials_scope: str | None = Field(description="Within what you may change the uri and keep the keys")
