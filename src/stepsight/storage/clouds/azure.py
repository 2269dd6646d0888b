"""Azure Blob Storage. Without a key or a token in the environment, azure-identity signs in."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.model.errors import StepsightError
from stepsight.storage.clouds.access import (
    CONNECT_TIMEOUT_S,
    READ_TIMEOUT_S,
    RETRIES,
    Access,
    CredentialCache,
    StoredObject,
    first_line,
    is_on,
    library,
    variable,
)
from stepsight.storage.store import StoreRefusedError

KEYS = "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"
SCOPE = "https://storage.azure.com/.default"
ACCOUNT_KEY = ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_MASTER_KEY")
SAS = ("AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN")
TOKEN = "AZURE_STORAGE_TOKEN"
# Ways to sign in that obstore knows and azure-identity does not.
OBSTORE_VARIABLES = (
    "AZURE_STORAGE_CLIENT_ID",
    "AZURE_CREDENTIAL_TYPE",
    "AZURE_MSI_ENDPOINT",
    "AZURE_IDENTITY_ENDPOINT",
    "AZURE_OBJECT_ID",
    "AZURE_MSI_RESOURCE_ID",
    "AZURE_FABRIC_SESSION_TOKEN",
)


def from_environment(container: str) -> Access:
    account, emulated = variable("AZURE_STORAGE_ACCOUNT_NAME"), is_on("AZURE_STORAGE_USE_EMULATOR")
    if not account and not emulated:
        raise StepsightError("Reading az:// needs AZURE_STORAGE_ACCOUNT_NAME in the environment.")
    endpoint = variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
    public = is_on("AZURE_SKIP_SIGNATURE")
    left_to_obstore = public or emulated or is_on("AZURE_USE_AZURE_CLI")
    left_to_obstore = left_to_obstore or bool(variable(*ACCOUNT_KEY, *SAS, TOKEN, *OBSTORE_VARIABLES))
    token = CredentialCache(_fetch_token)
    if not left_to_obstore:
        library("azure.identity", "az")
        # Without a handler, Python would print azure-identity's page-long warning after each failed attempt.
        logging.getLogger("azure.identity").addHandler(logging.NullHandler())

    def vendor_client() -> _BlobClient:
        key = variable(*ACCOUNT_KEY)
        credential = {"account_name": account, "account_key": key} if key else variable(*SAS) or _Bearer(token)
        url = endpoint or f"https://{account}.blob.core.windows.net"
        return _BlobClient(url, container, None if public else credential)

    advice = KEYS if left_to_obstore else "that your Azure identity has the role Storage Blob Data Reader"
    options = {"endpoint": endpoint} if endpoint else {}
    return Access("AzureStore", options, vendor_client, advice, None if left_to_obstore else token)


def _fetch_token() -> tuple[dict[str, Any], float]:
    if token := variable(TOKEN):
        return {"token": token}, 0
    try:
        with library("azure.identity", "az").DefaultAzureCredential() as identity:
            found = identity.get_token(SCOPE)
    except (library("azure.core.exceptions", "az").AzureError, OSError, ValueError) as error:
        # The error lists every sign-in method. Quote only one that was configured and failed.
        failed = re.search(r"\w+Credential: .*(Authentication failed|AADSTS).*", str(error))
        cause = first_line(failed[0] if failed else error)
        raise StoreRefusedError(f"Azure gave no credentials: {cause}. Run `az login`, or set {KEYS}.") from None
    return {"token": found.token}, found.expires_on


class _Bearer:
    """Gives the vendor's client the token that obstore has."""

    def __init__(self, token: CredentialCache) -> None:
        self._token = token

    def get_token(self, *scopes: str, **_: object) -> Any:
        return library("azure.core.credentials", "az").AccessToken(self._token()["token"], 0)


class _BlobClient:
    def __init__(self, url: str, container: str, credential: object) -> None:
        timeouts = {"connection_timeout": CONNECT_TIMEOUT_S, "read_timeout": READ_TIMEOUT_S, "retry_total": RETRIES}
        self._client = library("azure.storage.blob", "az").ContainerClient(
            url, container, credential, initial_backoff=1, increment_base=1, **timeouts
        )

    def pages(self, prefix: str, *, deep: bool) -> Iterator[list[StoredObject]]:
        with _as_os_errors():
            blobs = (self._client.list_blobs if deep else self._client.walk_blobs)(name_starts_with=prefix or None)
            for page in blobs.by_page():
                yield [
                    StoredObject(blob.name, blob.size, blob.last_modified.timestamp(), blob.etag)
                    for blob in page
                    if not blob.name.endswith("/")
                ]

    def read(self, key: str, start: int, length: int) -> bytes:
        with _as_os_errors():
            return bytes(self._client.download_blob(key, start, length).readall())


@contextmanager
def _as_os_errors() -> Iterator[None]:
    errors = library("azure.core.exceptions", "az")
    try:
        yield
    except errors.AzureError as error:
        if not (status := getattr(error, "status_code", None)):
            raise OSError(first_line(error)) from None
        code = getattr(error, "error_code", None)
        text = f"status {status}, {getattr(code, 'value', code)}"
        raise (FileNotFoundError if status == 404 else OSError)(text) from None
