"""The vendor's client for S3's protocol, which OSS and Google Cloud Storage speak too."""

import os
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stepsight.model.paths import expand_home
from stepsight.storage.clouds.access import (
    CONNECT_TIMEOUT_S,
    READ_TIMEOUT_S,
    RETRIES,
    CredentialCache,
    StoredObject,
    library,
)

# What obstore falls back on when it is given no keys.
MACHINE_IDENTITIES = ("assume-role-with-web-identity", "container-role", "iam-role")
KEY_ARGUMENTS = {
    "access_key_id": "aws_access_key_id",
    "secret_access_key": "aws_secret_access_key",
    "token": "aws_session_token",
}


class S3Client:
    def __init__(
        self,
        bucket: str,
        options: Mapping[str, str],
        *,
        ca_bundle: str | None = None,
        keys: CredentialCache | None = None,
        bearer: CredentialCache | None = None,
        signed: bool = True,
    ) -> None:
        """`options` are obstore's. If requests are `signed` and there are no `keys`, the machine's identity signs."""
        self._bucket, self._keys, self._bearer = bucket, keys, bearer
        self._session, self._lock = _isolated_session(), threading.Lock()
        self._latest: tuple[dict[str, Any], Any] | None = None
        virtual, endpoint = options.get("virtual_hosted_style_request") == "true", options.get("endpoint")
        self._arguments = {
            "region_name": options.get("region", "us-east-1"),
            "endpoint_url": endpoint.replace(f"://{bucket}.", "://", 1) if endpoint and virtual else endpoint,
            # Like obstore, trust the system's authorities.
            "verify": str(expand_home(ca_bundle)) if ca_bundle else ssl.get_default_verify_paths().cafile,
            "config": library("botocore.config", "s3").Config(
                signature_version="s3v4" if signed else library("botocore", "s3").UNSIGNED,
                s3={"addressing_style": "virtual" if virtual else "path"},
                connect_timeout=CONNECT_TIMEOUT_S,
                read_timeout=READ_TIMEOUT_S,
                retries={"max_attempts": RETRIES},
            ),
        }

    def pages(self, prefix: str, *, deep: bool) -> Iterator[list[StoredObject]]:
        query = {"Bucket": self._bucket, "Prefix": prefix, **({} if deep else {"Delimiter": "/"})}
        with _as_os_errors():
            for page in self._client().get_paginator("list_objects_v2").paginate(**query):
                yield [
                    StoredObject(one["Key"], one["Size"], one["LastModified"].timestamp(), one.get("ETag", ""))
                    for one in page.get("Contents", ())
                ]

    def read(self, key: str, start: int, length: int) -> bytes:
        with _as_os_errors():
            reply = self._client().get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-{start + length - 1}")
            return bytes(reply["Body"].read())

    def _client(self) -> Any:
        """Returns a client that signs with the current keys."""
        present = self._keys() if self._keys else {}
        keys = {argument: present.get(field) for field, argument in KEY_ARGUMENTS.items()}
        with self._lock:
            if self._latest is None or self._latest[0] != keys:
                self._latest = keys, self._session.create_client("s3", **self._arguments, **keys)
                self._latest[1].meta.events.register("before-send.s3", self._add_bearer)
            return self._latest[1]

    def _add_bearer(self, request: Any, **_: object) -> None:
        if self._bearer:
            request.headers["Authorization"] = f"Bearer {self._bearer()['token']}"


def _isolated_session() -> Any:
    """A botocore session that ignores profiles and credential files, so that a hub's members cannot use them."""
    # Each is a setting's name in the config file, its variable, its default and its converter.
    files = dict.fromkeys(("config_file", "credentials_file"), (None, None, os.devnull, None))
    session = library("botocore.session", "s3").Session({"profile": (None, None, None, None), **files})
    chain = session.get_component("credential_provider")
    chain.providers = [provider for provider in chain.providers if provider.METHOD in MACHINE_IDENTITIES]
    return session


@contextmanager
def _as_os_errors() -> Iterator[None]:
    errors = library("botocore.exceptions", "s3")
    try:
        yield
    except errors.ClientError as error:
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
        raise (FileNotFoundError if status == 404 else OSError)(f"status {status}, {code}") from None
    except (errors.BotoCoreError, library("botocore.parsers", "s3").ResponseParserError) as error:
        raise OSError(str(error)) from None
