"""Where the keys and endpoint of a bucket come from, beyond the variables that obstore reads by itself."""

import configparser
import os
from pathlib import Path

from stepsight.model.errors import StepsightError

KEY_HINTS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "oss": "OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}


def settings_for(scheme: str, bucket: str) -> dict[str, str]:
    if scheme == "oss":
        return _oss_settings(bucket)
    if scheme == "s3":
        return _s3_settings()
    if scheme == "az" and (endpoint := _variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")):
        return {"endpoint": endpoint}
    return {}


def _s3_settings() -> dict[str, str]:
    profile = _aws_profile()
    # S3_ENDPOINT and S3_USE_HTTPS are what TensorBoard reads.
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT")
    endpoint = endpoint or profile.get("endpoint_url", "")
    settings = {
        "endpoint": endpoint and _with_scheme(endpoint, "http" if _variable("S3_USE_HTTPS") == "0" else "https"),
        "region": _variable("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region", ""),
    }
    if not _variable("AWS_ACCESS_KEY_ID"):
        settings["access_key_id"] = profile.get("aws_access_key_id", "")
        settings["secret_access_key"] = profile.get("aws_secret_access_key", "")
        settings["session_token"] = profile.get("aws_session_token", "")
    return {name: value for name, value in settings.items() if value}


def _aws_profile() -> dict[str, str]:
    """The plain values of the AWS command line's current profile, which obstore does not read."""
    name = _variable("AWS_PROFILE") or "default"
    values: dict[str, str] = {}
    for variable, default in (("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")):
        path = Path(_variable(variable) or f"~/.aws/{default}").expanduser()
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path)
        except (configparser.Error, UnicodeError):
            # The parser's own message would quote the line, which may hold a secret.
            raise StepsightError(f"{path} is not a valid AWS settings file.") from None
        for section in (name, f"profile {name}"):
            if parser.has_section(section):
                values |= parser[section]
    return values


def _oss_settings(bucket: str) -> dict[str, str]:
    required = ("OSS_ENDPOINT", "OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET")
    if missing := [name for name in required if not _variable(name)]:
        raise StepsightError(f"Reading oss:// needs {', '.join(missing)} in the environment.")
    scheme, _, host = _with_scheme(_variable("OSS_ENDPOINT"), "https").partition("://")
    host = host.removeprefix(f"{bucket}.")
    settings = {
        # In virtual-hosted style obstore expects the bucket to be part of the endpoint already.
        "endpoint": f"{scheme}://{bucket}.{host}",
        "virtual_hosted_style_request": "true",
        "region": _variable("OSS_REGION") or host.partition(".")[0].removesuffix("-internal"),
        "access_key_id": _variable("OSS_ACCESS_KEY_ID"),
        "secret_access_key": _variable("OSS_ACCESS_KEY_SECRET"),
    }
    if token := _variable("OSS_SESSION_TOKEN"):
        settings["session_token"] = token
    return settings


def _with_scheme(endpoint: str, scheme: str) -> str:
    return (endpoint if "://" in endpoint else f"{scheme}://{endpoint}").rstrip("/")


def _variable(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name))), "")
