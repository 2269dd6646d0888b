"""The hub's secrets. They come from environment variables, because other users can read a command line."""

import os
from dataclasses import dataclass

DATABASE_URL = "STEPSIGHT_HUB_DATABASE_URL"
SECRET_KEY = "STEPSIGHT_HUB_SECRET_KEY"
OIDC_CLIENT_SECRET = "STEPSIGHT_HUB_OIDC_CLIENT_SECRET"
ADMIN_TOKEN = "STEPSIGHT_HUB_ADMIN_TOKEN"
ADMIN_PASSWORD = "STEPSIGHT_HUB_ADMIN_PASSWORD"
KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# obstore consults these only when it is given no keys.
ROLE_VARIABLES = ("AWS_WEB_IDENTITY_", "AWS_ROLE_", "AWS_CONTAINER_")


@dataclass(frozen=True, repr=False)
class Secrets:
    """A secret that was not given is an empty string."""

    database_url: str = ""
    key: str = ""
    oidc_client_secret: str = ""
    admin_token: str = ""
    admin_password: str = ""


def take_secrets() -> Secrets:
    """Removes the secrets from the environment, so that no child process inherits them."""
    names = (DATABASE_URL, SECRET_KEY, OIDC_CLIENT_SECRET, ADMIN_TOKEN, ADMIN_PASSWORD)
    return Secrets(*(os.environ.pop(name, "").strip() for name in names))


def take_ambient_keys() -> dict[str, str]:
    """Removes the AWS_ variables, which obstore would otherwise apply to every member's bucket. Returns the keys."""
    keys = {name.removeprefix("AWS_").lower(): os.environ[name] for name in KEY_VARIABLES if os.environ.get(name)}
    for name in list(os.environ):
        if name.upper().startswith("AWS_") and not name.startswith((*ROLE_VARIABLES, "AWS_CA_BUNDLE")):
            del os.environ[name]
    return keys
