"""Runs a real OpenID provider, and goes through its pages as a browser would."""

import contextlib
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest

PROGRAM = Path(__file__).with_name("provider") / "provider.js"
CLIENT_SECRET = "the client's: secret+%"


class Provider:
    def __init__(self, folder: Path, issuer: str) -> None:
        self._file, self.issuer, self._people = folder / "people.json", issuer, {}

    def describe(self, login: str, *groups: str, **claims: object) -> None:
        self._people[login] = {"preferred_username": login, "groups": list(groups), **claims}
        self._file.write_text(json.dumps(self._people))

    @contextlib.contextmanager
    def failing_userinfo(self, status: int) -> Iterator[None]:
        (file := self._file.with_name("userinfo.json")).write_text(str(status))
        try:
            yield
        finally:
            file.unlink()

    def send_back(self, browser: httpx.Client, start_url: str, login: str) -> httpx.URL:
        """Signs in, and returns the callback URL without visiting it."""
        reply = browser.get(start_url)
        while not reply.next_request or reply.next_request.url.path != "/sso/callback":
            if reply.next_request:
                reply = browser.send(reply.next_request)
            else:
                assert reply.status_code == 200, reply.text
                prompt = re.search(r'name="prompt" value="(\w+)"', reply.text)[1]
                reply = browser.post(reply.url, data={"prompt": prompt, "login": login, "password": "any"})
        return reply.next_request.url


@contextlib.contextmanager
def running_provider(folder: Path, hub_url: str, *flags: str) -> Iterator[Provider]:
    """It knows the clients `hub`, which has a secret, and `public`, which has none."""
    if not shutil.which("node") or not PROGRAM.with_name("node_modules").exists():
        pytest.skip("needs Node, and `npm ci` in tests/hub/provider; .ci/services runs that")
    back = {"redirect_uris": [f"{hub_url}/sso/callback"]}
    clients = [
        {"client_id": "hub", "client_secret": CLIENT_SECRET, **back},
        {"client_id": "public", "token_endpoint_auth_method": "none", **back},
    ]
    (folder / "clients.json").write_text(json.dumps(clients))
    command = ["node", PROGRAM, folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield Provider(folder, next(line.split()[1] for line in process.stdout if line.startswith("issuer ")))
        finally:
            process.kill()
