"""The token that `stepsight hub login` saves, and the client that later commands make from it."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from stepsight.cli.hub.client import DEFAULT_URL, Client, clean_url
from stepsight.model.errors import StepsightError


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "stepsight/hub.json"


def load_login() -> dict[str, str]:
    try:
        saved = json.loads(login_file().read_bytes())
        return {key: str(saved[key]) for key in ("url", "user", "token", "token_id")}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError):
        raise StepsightError(f"Cannot read {login_file()}. Run `stepsight hub login` again.") from None


def save_login(login: Mapping[str, str]) -> None:
    try:
        login_file().parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can read a temporary file, so the token is never exposed.
        with tempfile.NamedTemporaryFile("w", dir=login_file().parent, delete=False) as file:
            json.dump(login, file)
        Path(file.name).replace(login_file())
    except OSError as error:
        raise StepsightError(f"Cannot write {login_file()}: {error.strerror}.") from None


def connect(url: str | None) -> Client:
    """The saved token goes only to the hub that issued it."""
    if (token := os.environ.get("STEPSIGHT_HUB_TOKEN")) and url:
        return Client(url, token)
    saved = load_login()
    url = clean_url(url or saved.get("url") or DEFAULT_URL)
    token = token or (saved["token"] if saved.get("url") == url else None)
    if not token:
        raise StepsightError(f"You are not signed in. Run `stepsight hub login {url}`, or set STEPSIGHT_HUB_TOKEN.")
    return Client(url, token)
