"""A log folder in an object store, through obstore."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from stepsight.model.errors import StepsightError, import_extra
from stepsight.storage.credentials import KEY_HINTS, settings_for
from stepsight.storage.store import Entry, Listing, NameFilter, Store, StoreError, StoreRefusedError

STORE_CLASSES = {"s3": "S3Store", "oss": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
KEYS_PER_PAGE = 1000
# Whoever polls will try again, and must be able to report an outage meanwhile.
RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "600s"}


class BucketStore(Store):
    remote = True

    def __init__(self, url: str, settings: Mapping[str, str] | None = None) -> None:
        """`settings` are obstore's options for the store. Without them, the environment gives them."""
        self._scheme, _, rest = url.partition("://")
        self._bucket, _, prefix = rest.partition("/")
        if not re.fullmatch(r"[\w.-]+", self._bucket):
            raise StepsightError(
                f"Expected {self._scheme}://BUCKET/PATH. Keys do not go in the URL: set {KEY_HINTS[self._scheme]}."
            )
        self.location = url.rstrip("/")
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        stores = import_extra("obstore.store", extra="s3", needed_for=f"Reading {self._scheme}://")
        options = settings_for(self._scheme, self._bucket) if settings is None else dict(settings)
        self._endpoint = options.get("endpoint") or options.get("base_url")
        client = {**TIMEOUTS, "allow_http": bool(self._endpoint and self._endpoint.startswith("http://"))}
        try:
            self._client = getattr(stores, STORE_CLASSES[self._scheme])(
                self._bucket, config=options, client_options=client, retry_config=RETRIES
            )
        except Exception as error:  # obstore raises several unrelated types for bad settings
            raise StepsightError(f"Cannot open {self.location}: {_first_line(error)}") from None

    def list(self, wanted: NameFilter, *, folder: str = "", deep: bool = True) -> Listing:
        listing = Listing()
        prefix = (self._prefix + folder).rstrip("/") or None
        with self._explaining_errors():
            pages: Iterable[Any] = (
                self._client.list(prefix, chunk_size=KEYS_PER_PAGE)
                if deep
                else [self._client.list_with_delimiter(prefix)["objects"]]
            )
            keys = 0
            for page in pages:
                keys += len(page)
                listing.entries += (self._entry(found) for found in page if wanted(found["path"].rpartition("/")[2]))
        listing.requests = 1 + keys // KEYS_PER_PAGE
        return listing

    def read(self, path: str, start: int, length: int) -> memoryview:
        if length <= 0:
            return memoryview(b"")
        with self._explaining_errors():
            try:
                return memoryview(self._client.get_range(self._prefix + path, start=start, length=length))
            except Exception as error:
                if re.search(r"416 Range Not Satisfiable|InvalidRange", str(error)):
                    return memoryview(b"")
                raise

    def _entry(self, found: Mapping[str, Any]) -> Entry:
        path = found["path"].removeprefix(self._prefix)
        return Entry(path, found["size"], found["last_modified"].timestamp(), found["e_tag"] or "")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Exception:
        """obstore reports a failed listing as a generic error; the store's own code is only in its text."""
        text, keys = str(error), KEY_HINTS[self._scheme]
        if re.search(r"NoSuchBucket|ContainerNotFound|InvalidBucketName|bucket does not exist", text):
            return StoreRefusedError(f"The bucket {self._bucket!r} of {self.location} does not exist.")
        if isinstance(error, FileNotFoundError):
            return error
        refusals = {
            "InvalidAccessKeyId": f"the access key is not known there. Check {keys}",
            "SignatureDoesNotMatch|AuthenticationFailed": f"the secret key is wrong. Check {keys}",
            "ExpiredToken|InvalidToken": f"the session token has expired or is wrong. Renew {keys}",
            "PermanentRedirect|AuthorizationHeaderMalformed|redirect without": "the region is wrong. Set AWS_REGION",
            "403 Forbidden|401 Unauthorized": f"these keys may not list and read it. Check {keys}",
            "/api/token|token request": f"no keys were found. Set {keys}",
        }
        for pattern, cause in refusals.items():
            if re.search(pattern, text):
                return StoreRefusedError(f"Cannot read {self.location}: {cause}.")
        where = f" at {self._endpoint}" if self._endpoint else ""
        return StoreError(f"Cannot reach {self.location}{where}: {_first_line(error).rpartition(' - ')[2]}")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:500]
