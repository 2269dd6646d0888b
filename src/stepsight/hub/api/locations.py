"""How a request names a folder, a volume claim or a bucket, for a dataset and for a mount alike."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from stepsight.hub.api.routing import Call
from stepsight.hub.db.tables import Located
from stepsight.hub.errors import HubError
from stepsight.hub.instances.mounts import LOCATIONS, allowed_endpoint, check_identity, clean_uri, is_volume
from stepsight.hub.types import Line, Name, Origin, Strict, shaped

# They go into HTTP headers. Pasting often brings a space or a line break along.
Key = Annotated[str, Field(max_length=8192), shaped(r"\s*[!-~]+\s*", "printable ASCII without spaces")]


class Credentials(Strict):
    """Encrypted at rest, and never returned."""

    access_key_id: Key
    secret_access_key: Key
    session_token: Key | None = None


class Place(Strict):
    uri: Line = Field(description=LOCATIONS)
    endpoint: Origin | None = Field(None, description="One that an admin has allowed; optional if there is only one")
    bucket_region: Name | None = None
    credentials: Credentials | None = Field(None, description="Without them, the hub's own identity, if allowed")


def locate(call: Call, row: Located, place: Place, kept_keys: Callable[[], str | None] = lambda: None) -> None:
    """No client can send keys back. Without any, `kept_keys` is asked for sealed ones, once `row` has its place."""
    row.uri = clean_uri(place.uri)
    if is_volume(row.uri):
        if place.endpoint or place.bucket_region or place.credentials:
            raise HubError("A folder takes no endpoint, bucket region or credentials.")
        return
    endpoint = allowed_endpoint(call.config, place.endpoint)
    row.endpoint, row.bucket_region = endpoint.url, place.bucket_region
    row.sealed_keys = sealed(call, place.credentials) if place.credentials else kept_keys()
    check_identity(call.config, endpoint, row)


def sealed(call: Call, credentials: Credentials) -> str:
    return call.hub.vault.seal({name: key.strip() for name, key in credentials if key})
