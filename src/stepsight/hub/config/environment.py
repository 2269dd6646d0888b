"""The secrets that a hub is started with. They come in variables, since other users can read a command line."""

import os
from dataclasses import dataclass

DATABASE_URL = "STEPSIGHT_HUB_DATABASE_URL"
SECRET_KEY = "STEPSIGHT_HUB_SECRET_KEY"
OIDC_CLIENT_SECRET = "STEPSIGHT_HUB_OIDC_CLIENT_SECRET"
ADMIN_TOKEN = "STEPSIGHT_HUB_ADMIN_TOKEN"
ADMIN_PASSWORD = "STEPSIGHT_HUB_ADMIN_PASSWORD"


@dataclass(frozen=True, repr=False)
class Secrets:
    """Each is empty if it was not given."""

    database_url: str = ""
    key: str = ""
    oidc_client_secret: str = ""
    admin_token: str = ""
    admin_password: str = ""


def take_secrets() -> Secrets:
    """Out of the environment, so that no child process inherits them."""
    names = (DATABASE_URL, SECRET_KEY, OIDC_CLIENT_SECRET, ADMIN_TOKEN, ADMIN_PASSWORD)
    return Secrets(*(os.environ.pop(name, "").strip() for name in names))
