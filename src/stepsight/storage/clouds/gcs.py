"""Google Cloud Storage. google-auth finds the Application Default Credentials."""

import json
from datetime import UTC
from functools import partial
from typing import Any

from stepsight.storage.clouds.access import Access, CredentialCache, first_line, is_on, library, variable
from stepsight.storage.clouds.s3_client import S3Client
from stepsight.storage.store import StoreRefusedError

KEYS = "GOOGLE_APPLICATION_CREDENTIALS"
SIGN_IN = f"Run `gcloud auth application-default login`, or set {KEYS}."
# Workload identity federation accepts no narrower scope.
SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
ACCOUNT_FILE = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH")
ACCOUNT_KEY, TOKEN = "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN"


def from_environment(bucket: str) -> Access:
    options = {"base_url": endpoint.rstrip("/")} if (endpoint := variable("GOOGLE_BASE_URL")) else {}
    token = None if is_on("GOOGLE_SKIP_SIGNATURE") else CredentialCache(_fetch_token)
    left_to_obstore = token is None or variable(*ACCOUNT_FILE, ACCOUNT_KEY, TOKEN)
    if not left_to_obstore:
        library("google.auth.transport.requests", "gs")
    # Its XML API is S3's, with a token in place of the signature.
    place = {"endpoint": options.get("base_url", "https://storage.googleapis.com")}
    vendor_client = partial(S3Client, bucket, place, bearer=token, signed=False)
    return Access("GCSStore", options, vendor_client, KEYS, None if left_to_obstore else token)


def _fetch_token() -> tuple[dict[str, Any], float]:
    if token := variable(TOKEN):
        return {"token": token}, 0
    auth, accounts = library("google.auth", "gs"), library("google.oauth2.service_account", "gs").Credentials
    try:
        if file := variable(*ACCOUNT_FILE):
            found = accounts.from_service_account_file(file)
        elif key := variable(ACCOUNT_KEY):
            found = accounts.from_service_account_info(json.loads(key))
        else:
            # Pass no scopes here, or it would also ask Google for the project's name, which we do not need.
            found = auth.default()[0]
        found = library("google.auth.credentials", "gs").with_scopes_if_required(found, SCOPES)
        found.refresh(library("google.auth.transport.requests", "gs").Request())
    except (auth.exceptions.GoogleAuthError, OSError, ValueError) as error:
        cause = first_line(error.args[0] if isinstance(error, auth.exceptions.RefreshError) else error)
        raise StoreRefusedError(f"Google gave no credentials: {cause.partition('. To set up')[0]}. {SIGN_IN}") from None
    return {"token": found.token}, found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else 0
