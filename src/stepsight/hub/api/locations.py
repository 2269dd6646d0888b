"""The location fields that datasets and mounts share: a folder, a volume claim or a bucket."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from stepsight.hub.api.routing import RequestContext
from stepsight.hub.db.tables import LocationColumns
from stepsight.hub.errors import HubError
from stepsight.hub.instances.mounts import allowed_endpoint, check_identity
from stepsight.hub.instances.uris import LOCATIONS, clean_uri, is_volume
from stepsight.hub.types import Line, Name, Origin, StrictModel, matching

# Credentials go into HTTP headers. Surrounding whitespace is allowed, because pasting often adds it.
CredentialText = Annotated[str, Field(max_length=8192), matching(r"\s*[!-~]+\s*", "printable ASCII without spaces")]


class BucketCredentials(StrictModel):
    """Encrypted at rest, and never returned."""

    access_key_id: CredentialText
    secret_access_key: CredentialText
    session_token: CredentialText | None = None


class LocationFields(StrictModel):
    uri: Line = Field(description=LOCATIONS)
    endpoint: Origin | None = Field(None, description="One that an admin has allowed; optional if there is only one")
    bucket_region: Name | None = None
    credentials: BucketCredentials | None = Field(None, description="Without them, the hub's own identity, if allowed")


def set_location(
    context: RequestContext,
    row: LocationColumns,
    location: LocationFields,
    kept_keys: Callable[[], str | None] = lambda: None,
) -> None:
    """Copy the location into `row`. Clients never see saved keys, so `kept_keys` supplies them if none are given."""
    row.uri = clean_uri(location.uri)
    if is_volume(row.uri):
        if location.endpoint or location.bucket_region or location.credentials:
            raise HubError("A folder takes no endpoint, bucket region or credentials.")
        return
    endpoint = allowed_endpoint(context.config, location.endpoint)
    row.endpoint, row.bucket_region = endpoint.url, location.bucket_region
    row.sealed_keys = encrypt_credentials(context, location.credentials) if location.credentials else kept_keys()
    check_identity(context.config, endpoint, row)


def encrypt_credentials(context: RequestContext, credentials: BucketCredentials) -> str:
    return context.hub.vault.encrypt({name: key.strip() for name, key in credentials if key})
