"""A log folder in an object store, read through obstore. Only irregular keys go through the vendor's own client."""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from stepsight.model.errors import StepsightError
from stepsight.storage.clouds import azure, gcs, s3
from stepsight.storage.clouds.access import (
    CONNECT_TIMEOUT_S,
    READ_TIMEOUT_S,
    RETRIES,
    VendorClient,
    first_line,
    library,
)
from stepsight.storage.keys import as_listing, is_irregular, normalise
from stepsight.storage.store import Entry, Listing, PathFilter, Store, StoreError, StoreRefusedError

SCHEMES = {
    "s3": (s3.from_environment, s3.KEYS),
    "oss": (s3.oss_from_environment, s3.OSS_KEYS),
    "gs": (gcs.from_environment, gcs.KEYS),
    "az": (azure.from_environment, azure.KEYS),
}
KEYS_PER_PAGE = 1000
# Retry only briefly: the caller polls again anyway, and must be able to report an outage meanwhile.
RETRY_CONFIG = {"max_retries": RETRIES, "retry_timeout": timedelta(seconds=10)}
TIMEOUTS = {"connect_timeout": f"{CONNECT_TIMEOUT_S}s", "read_timeout": f"{READ_TIMEOUT_S}s", "timeout": "600s"}


class BucketStore(Store):
    remote = True

    def __init__(self, url: str, settings: Mapping[str, str] | None = None) -> None:
        """`settings` are obstore's options for S3 or OSS. Without them, the environment gives them."""
        scheme, _, rest = url.partition("://")
        self._bucket, _, prefix = rest.partition("/")
        from_environment, key_hint = SCHEMES[scheme]
        if not re.fullmatch(r"[\w.-]+", self._bucket):
            raise StepsightError(f"Expected {scheme}://BUCKET/PATH. Keys do not go in the URL: set {key_hint}.")
        if ".." in prefix.split("/"):
            raise StepsightError(f"Cannot open {url}: a bucket has no `..`.")
        self.location = url.rstrip("/")
        self._prefix = normalise(prefix) and f"{normalise(prefix)}/"
        # A URL with `a//b` may mean keys that really contain `//`, or the keys under `a/b`.
        typed = f"{prefix.rstrip('/')}/"
        self._prefixes = [self._prefix] if typed.startswith(self._prefix) else [self._prefix, typed]
        self._has_irregular_keys = len(self._prefixes) > 1
        self._irregular_keys: dict[str, str] = {}
        """By path. Each listing updates the part that it covers."""
        self._vendor_client: VendorClient | None = None
        self._lock = threading.Lock()

        stores = library("obstore.store", scheme)
        access = self._access = (
            from_environment(self._bucket) if settings is None else s3.from_settings(self._bucket, settings, key_hint)
        )
        self._endpoint = access.options.get("endpoint") or access.options.get("base_url")
        client: dict[str, object] = {**TIMEOUTS, "allow_http": (self._endpoint or "").startswith("http://")}
        if access.root_certificate:
            client["root_certificate"] = access.root_certificate
        try:
            self._client = getattr(stores, access.store_class)(
                self._bucket,
                config=access.options,
                client_options=client,
                retry_config=RETRY_CONFIG,
                credential_provider=access.credentials,
            )
        except Exception as error:  # obstore raises several unrelated types for bad settings
            raise StepsightError(f"Cannot open {self.location}: {first_line(error)}.") from None

    def list(self, wanted: PathFilter, *, folder: str = "", deep: bool = True) -> Listing:
        from obstore.exceptions import InvalidPathError

        with self._requesting():
            if not self._has_irregular_keys:
                with suppress(InvalidPathError):
                    return self._list_plain_keys(wanted, folder, deep)
            return self._list_any_keys(wanted, folder, deep)

    def read(self, path: str, start: int, length: int) -> memoryview:
        if length <= 0:
            return memoryview(b"")
        with self._requesting():
            try:
                return memoryview(self._read(path, start, length))
            except Exception as error:
                if re.search(r"416 Range Not Satisfiable|status 416|InvalidRange", str(error)):
                    return memoryview(b"")
                raise

    def _read(self, path: str, start: int, length: int) -> Any:
        key = self._irregular_keys.get(path, self._prefix + path)
        if path in self._irregular_keys:
            return self._vendor().read(key, start, length)
        try:
            return self._client.get_range(key, start=start, length=length)
        except FileNotFoundError:
            if not self._prefix:
                # obstore lists the key `/a` as `a`, without complaint.
                with suppress(OSError):
                    data = self._vendor().read(f"/{key}", start, length)
                    self._irregular_keys[path], self._has_irregular_keys = f"/{key}", True
                    return data
            raise

    def _list_plain_keys(self, wanted: PathFilter, folder: str, deep: bool) -> Listing:
        listing = Listing()
        prefix = (self._prefix + folder).rstrip("/") or None
        pages: Iterable[Any] = (
            self._client.list(prefix, chunk_size=KEYS_PER_PAGE)
            if deep
            else [self._client.list_with_delimiter(prefix)["objects"]]
        )
        keys = 0
        for page in pages:
            keys += len(page)
            listing.entries += (
                self._entry(found) for found in page if wanted(found["path"].removeprefix(self._prefix))
            )
        listing.requests = 1 + keys // KEYS_PER_PAGE
        return listing

    def _list_any_keys(self, wanted: PathFilter, folder: str, deep: bool) -> Listing:
        inside = folder and f"{folder}/"

        def is_asked_for(path: str) -> bool:
            return path.startswith(inside) and (deep or "/" not in path.removeprefix(inside))

        # One folder's files may lie under several spellings of its name.
        spellings = {prefix + inside for prefix in self._prefixes}
        if not deep:
            spellings |= {
                key[: key.rfind("/") + 1] for path, key in self._irregular_keys.copy().items() if is_asked_for(path)
            }
        elif folder:
            spellings = set(self._prefixes)
        pages = [page for prefix in sorted(spellings) for page in self._vendor().pages(prefix, deep=deep)]
        listing, keys = as_listing((found for page in pages for found in page), self._prefixes, wanted)
        listing.entries = [entry for entry in listing.entries if is_asked_for(entry.path)]
        listing.requests = len(pages)
        with self._lock:
            # Keep the entries that this listing did not cover. Other callers use other filters.
            kept = {
                path: key
                for path, key in self._irregular_keys.copy().items()
                if not (is_asked_for(path) and wanted(path))
            }
            self._irregular_keys = kept | {path: key for path, key in keys.items() if is_irregular(key)}
        if deep:
            self._has_irregular_keys = len(self._prefixes) > 1 or any(
                is_irregular(found.key) for page in pages for found in page
            )
        return listing

    def _entry(self, found: Mapping[str, Any]) -> Entry:
        path = found["path"].removeprefix(self._prefix)
        return Entry(path, found["size"], found["last_modified"].timestamp(), found["e_tag"] or "")

    def _vendor(self) -> VendorClient:
        with self._lock:
            self._vendor_client = self._vendor_client or self._access.vendor_client()
            return self._vendor_client

    @contextmanager
    def _requesting(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        credentials = self._access.credentials
        try:
            if credentials:
                credentials()  # Fetch them here, because an error raised inside obstore would lose its cause.
            yield
        except StepsightError as error:
            kind = StoreRefusedError if isinstance(error, StoreRefusedError) else StoreError
            raise kind(f"Cannot read {self.location}: {error}") from None
        except (BaseError, OSError, ValueError) as error:
            explained = self._explain(error)
            if credentials and isinstance(explained, StoreRefusedError):
                credentials.forget()
            raise explained from None

    def _explain(self, error: Exception) -> Exception:
        """obstore reports a failed listing as a generic error; the store's own code is only in its text."""
        text, keys = str(error), self._access.advice
        if re.search(r"NoSuchBucket|ContainerNotFound|InvalidBucketName|bucket does not exist", text):
            return StoreRefusedError(f"The bucket {self._bucket!r} of {self.location} does not exist.")
        if isinstance(error, FileNotFoundError):
            return error
        refusals = {
            "InvalidAccessKeyId": f"the access key is not known there. Check {keys}",
            "SignatureDoesNotMatch|AuthenticationFailed": f"the secret key is wrong. Check {keys}",
            "ExpiredToken|InvalidToken": f"the session token has expired or is wrong. Renew {keys}",
            "PermanentRedirect|AuthorizationHeaderMalformed|redirect without": "the region is wrong. Set AWS_REGION",
            "403 Forbidden|401 Unauthorized|status 40[13]": f"these keys may not list and read it. Check {keys}",
            "/api/token|token request|Unable to locate credentials": f"no keys were found. Set {keys}",
        }
        for pattern, cause in refusals.items():
            if re.search(pattern, text):
                return StoreRefusedError(f"Cannot read {self.location}: {cause}.")
        where = f" at {self._endpoint}" if self._endpoint else ""
        if re.search("UnknownIssuer|CERTIFICATE_VERIFY_FAILED", text):
            variable = "AWS_CA_BUNDLE" if self._access.store_class == "S3Store" else "SSL_CERT_FILE"
            return StoreError(f"Cannot reach {self.location}{where}: its certificate is not trusted. Set {variable}.")
        return StoreError(f"Cannot reach {self.location}{where}: {first_line(error).rpartition(' - ')[2]}.")
