"""Amazon S3, and stores that speak its protocol. botocore reads the AWS settings, as it does for the `aws` command."""

import os
import re
import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stepsight.model.errors import StepsightError
from stepsight.model.paths import expand_home
from stepsight.storage.clouds.access import Access, CredentialCache, first_line, is_on, library, variable
from stepsight.storage.clouds.s3_client import S3Client
from stepsight.storage.store import StoreRefusedError

KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
OSS_KEYS = "OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"
# obstore's default endpoints. Passing one explicitly would override its variables for other addressing styles.
USUAL_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")


def from_environment(bucket: str) -> Access:
    botocore, errors = library("botocore", "s3"), library("botocore.exceptions", "s3")
    try:
        session = _session()
        profile = session.get_scoped_config()
        ca_bundle = session.get_config_variable("ca_bundle")
        # An unsigned client looks for no credentials.
        unsigned = library("botocore.config", "s3").Config(signature_version=botocore.UNSIGNED)
        found = session.create_client("s3", endpoint_url=_other_tools_endpoint(), config=unsigned).meta
    except (errors.BotoCoreError, ValueError) as error:
        raise StepsightError(f"The AWS settings are not valid: {first_line(error)}.") from None
    if {"role_arn", "mfa_serial"} <= profile.keys() and not variable("AWS_ACCESS_KEY_ID") and not os.isatty(0):
        raise StepsightError(
            "The AWS profile needs an MFA code, and there is no terminal to ask on. "
            "Set the variables that `aws configure export-credentials --format env` prints."
        )
    options = {"region": session.get_config_variable("region")}
    if not USUAL_ENDPOINT.fullmatch(endpoint := found.endpoint_url.rstrip("/")):
        virtual = (found.config.s3 or {}).get("addressing_style") == "virtual" or found.config.use_fips_endpoint
        options |= _in_host(bucket, endpoint) if virtual else _at(endpoint)
    if is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST"):
        options["virtual_hosted_style_request"] = "true"
    keys = None if is_on("AWS_SKIP_SIGNATURE") else _ChainKeys()
    name = session.get_config_variable("profile") or "default"
    advice = KEYS if variable("AWS_ACCESS_KEY_ID") else f"the AWS profile {name!r}, or set {KEYS}"
    vendor_client = partial(S3Client, bucket, options, ca_bundle=ca_bundle, keys=keys, signed=keys is not None)
    return Access("S3Store", options, vendor_client, advice, keys, _certificates(ca_bundle))


def from_settings(bucket: str, options: Mapping[str, str], advice: str = KEYS) -> Access:
    """For the hub. It reads no AWS config files, so that members cannot use the hub's own profiles."""
    ca_bundle = variable("AWS_CA_BUNDLE")
    keys = None
    if "access_key_id" in options:
        # Given as options, they would be mixed with a session token in the environment.
        fields = {name: options.get(name, "") for name in ("access_key_id", "secret_access_key")}
        keys = CredentialCache(lambda: ({**fields, "token": options.get("session_token")}, 0))
    vendor_client = partial(S3Client, bucket, options, ca_bundle=ca_bundle, keys=keys)
    place = _at(options["endpoint"]) if "endpoint" in options else {}
    return Access("S3Store", {**options, **place}, vendor_client, advice, keys, _certificates(ca_bundle))


def oss_from_environment(bucket: str) -> Access:
    required = ("OSS_ENDPOINT", "OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET")
    if missing := [name for name in required if not variable(name)]:
        raise StepsightError(f"Reading oss:// needs {', '.join(missing)} in the environment.")
    endpoint = _with_scheme(variable("OSS_ENDPOINT"), "https").replace(f"://{bucket}.", "://", 1)
    options = {
        **_in_host(bucket, endpoint),
        "region": variable("OSS_REGION") or urlsplit(endpoint).netloc.partition(".")[0].removesuffix("-internal"),
        "access_key_id": variable("OSS_ACCESS_KEY_ID"),
        "secret_access_key": variable("OSS_ACCESS_KEY_SECRET"),
    }
    if token := variable("OSS_SESSION_TOKEN"):
        options["session_token"] = token
    return from_settings(bucket, options, OSS_KEYS)


class _ChainKeys(CredentialCache):
    """Keys from botocore's whole chain: variables, roles, single sign-on, processes, containers and instances."""

    def __init__(self) -> None:
        super().__init__(self._from_chain)
        self._found: Any = None

    def forget(self) -> None:
        self._found = None  # A new session reads the files again.
        super().forget()

    def _from_chain(self) -> tuple[dict[str, Any], float]:
        try:
            found, self._found = self._found or _session().get_credentials(), None
            keys = found and found.get_frozen_credentials()
        except Exception as error:  # A credential process, and parsing its output, can raise anything.
            is_sso = re.search("SSO|Token(Retrieval|Load)", type(error).__name__)
            advice = " Run `aws sso login`." if is_sso else ""
            raise StoreRefusedError(f"AWS gave no credentials: {first_line(error)}.{advice}") from None
        if not keys:
            raise StoreRefusedError(
                f"no keys were found. Set AWS_PROFILE, or {KEYS}, or AWS_SKIP_SIGNATURE=true for a public bucket."
            )
        self._found = found
        # botocore renews the keys itself, so report them as expired and ask it often.
        return {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}, 0


def _session() -> Any:
    session = library("botocore.session", "s3").Session()
    if variable("AWS_DEFAULT_PROFILE", "AWS_PROFILE") == "":  # `AWS_PROFILE=` would be taken for a name.
        session.get_component("config_store").set_config_variable("profile", None)
    name = session.get_config_variable("profile")
    if name is not None and name not in session.available_profiles:
        known = ", ".join(sorted(session.available_profiles)) or "none"
        raise StepsightError(f"There is no AWS profile {name!r}. Profiles found: {known}.")
    # The `aws` command and obstore read AWS_REGION; botocore does not. Assuming a role needs some region.
    region = variable("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    session.set_config_variable("region", region)
    return session


def _other_tools_endpoint() -> str | None:
    """AWS_ENDPOINT is what obstore reads, and S3_ENDPOINT and S3_USE_HTTPS what TensorBoard does."""
    endpoint = variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT")
    return _with_scheme(endpoint, "http" if variable("S3_USE_HTTPS") == "0" else "https") if endpoint else None


def _at(endpoint: str) -> dict[str, str]:
    """Sets both of obstore's names for the endpoint, since a variable for the second would override the first."""
    return {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}


def _in_host(bucket: str, endpoint: str) -> dict[str, str]:
    """In virtual-hosted style obstore expects the bucket to be part of the endpoint already."""
    return {**_at(endpoint.replace("://", f"://{bucket}.", 1)), "virtual_hosted_style_request": "true"}


def _with_scheme(endpoint: str, scheme: str) -> str:
    return (endpoint if "://" in endpoint else f"{scheme}://{endpoint}").rstrip("/")


def _certificates(ca_bundle: str | None) -> bytes | None:
    if not ca_bundle:
        return None
    path = expand_home(ca_bundle)
    try:
        if path.is_dir():
            return b"\n".join(map(Path.read_bytes, path.glob("*.[0-9]")))  # OpenSSL's hashed names
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        return path.read_bytes()
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise StepsightError(f"Cannot use the CA bundle {ca_bundle}: {cause}. Check AWS_CA_BUNDLE.") from None
