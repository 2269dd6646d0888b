"""Where the command line sends a token, and where it does not."""

import http.server
import json
import subprocess
import sys
import threading

import pytest
from hub.hubs import PASSWORD, own_environment

from stepsight.cli.hub.client import Client, UnreachableError
from stepsight.model.errors import StepsightError


class Recorder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status, headers, body = self.server.reply
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def new_server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    servers = []

    def start(status=200, body=b"{}", **headers):
        servers.append(server := http.server.HTTPServer(("127.0.0.1", 0), Recorder))
        server.requests, server.reply = [], (status, headers, body)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_token_follows_no_redirect(new_server, status):
    elsewhere = new_server()
    with pytest.raises(StepsightError, match=f"status {status}, and points to {elsewhere.url}"):
        Client(new_server(status, Location=elsewhere.url).url, "token").call("GET", "info")
    assert elsewhere.requests == []


def test_a_proxy_is_used_for_other_machines_but_not_for_this_one(new_server, monkeypatch):
    proxy, local = new_server(), new_server()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    for url in (local.url, local.url.replace("127.0.0.1", "localhost"), "http://hub.test"):
        Client(url, "token").call("GET", "info")
    assert local.requests == [("/api/v1/info", "Bearer token")] * 2
    assert proxy.requests == [("http://hub.test/api/v1/info", "Bearer token")]


def test_an_unusable_proxy_is_reported_without_its_password(new_server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "gopher://user:hunter2@127.0.0.1:1")
    with pytest.raises(StepsightError, match="ALL_PROXY") as raised:
        Client("https://hub.test")
    assert "hunter2" not in str(raised.value)
    assert Client(new_server().url).call("GET", "info") == {}


@pytest.mark.parametrize(
    ("status", "body", "kind", "message"),
    [
        (200, b"<html>", StepsightError, "is not a Stepsight hub"),
        (404, b"<html>", StepsightError, "Is that the hub's address"),
        (409, b'{"detail": "Taken."}', StepsightError, "Taken."),
        (502, b"", UnreachableError, "status 502"),
    ],
)
def test_only_a_server_error_is_worth_retrying(new_server, status, body, kind, message):
    with pytest.raises(StepsightError, match=message) as raised:
        Client(new_server(status, body).url).call("GET", "odd\udc80name", query={"search": "\udc80"})
    assert type(raised.value) is kind


def test_login_works_without_the_extra_and_through_a_plain_tunnel_to_an_https_hub(own_hub, tmp_path):
    hub = own_hub('public_url = "https://hub.test"')
    user = hub.user(password=PASSWORD)
    without_extra = "sys.modules.update(dict.fromkeys(('aiohttp', 'fastapi', 'pydantic', 'sqlalchemy')))"
    command = [sys.executable, "-c", f"import sys; {without_extra}; from stepsight.cli.main import main; main()"]
    command += ["hub", "login", hub.url, "--user", user.name]
    env = own_environment(XDG_CONFIG_HOME=str(tmp_path))
    done = subprocess.run(command, input=PASSWORD, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    saved = json.loads((tmp_path / "stepsight/hub.json").read_text())
    assert Client(hub.url, saved["token"]).call("GET", "session")["user"]["name"] == user.name
