import http.server
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from board.launching import eventually
from hub.hubs import PASSWORD, SampleWorkspace
from runs.events import image, scalars, write

from stepsight.board import guard
from stepsight.hub.server import pages


def socket_of(hub, instance):
    with hub.database() as sql:
        [(address,)] = sql("SELECT address FROM instances WHERE id = :id", id=instance["id"])
    return address.removeprefix("unix:")


@pytest.fixture(scope="module")
def shown(hub):
    space = SampleWorkspace(hub)
    write(space.folder / "exp/train", image(1, b"<svg xmlns='http://www.w3.org/2000/svg'><script>1</script></svg>"))
    write(space.folder / "exp/long", scalars(range(40_000)))
    space.url = space.run(visibility="workspace")["url"]
    return space


def test_pages_come_from_the_hubs_bundle_under_the_dashboards_own_policy(hub, shown):
    page = hub.admin.send("GET", shown.url)
    assert page.content == (pages.STATIC / "board.html").read_bytes()
    assert page.headers["content-security-policy"] == f"{guard.PAGE_POLICY}; frame-ancestors 'none'"
    assert hub.admin.send("GET", f"{shown.url}_static/board.js").content == (pages.STATIC / "board.js").read_bytes()
    assert hub.admin.send("GET", f"{shown.url}_static/..%2fapp.py").status_code == 404
    assert hub.admin.send("GET", f"{shown.url[:-1]}?a=1").headers["location"] == f"{shown.url}?a=1"


def test_data_is_proxied_intact_with_sandbox_headers(hub, shown):
    eventually(lambda: len(shown.steps(run="long")), 40_000)
    download = hub.admin.send("POST", f"{shown.url}_api/scalars/csv", {"runs": ["long"], "tags": ["loss"]})
    assert download.text.count("\n") == 40_001
    query = {"run": "train", "tag": "picture", "kind": "images"}
    query["point"] = hub.admin.get(f"{shown.url}_api/steps", **query)["points"][0]
    picture = hub.admin.send("GET", f"{shown.url}_api/sample", params=query, headers={"Range": "bytes=0-3"})
    assert (picture.status_code, picture.content) == (206, b"<svg")
    assert "sandbox" in picture.headers["content-security-policy"]
    assert picture.headers["x-content-type-options"] == "nosniff"
    assert hub.admin.send("HEAD", f"{shown.url}data/runs").status_code == 200


def test_a_long_poll_is_proxied_and_fails_if_access_is_revoked_meanwhile(hub, shown):
    viewer, leaver = shown.member("viewer"), shown.member("viewer")
    shown.runs()
    known = viewer.get(f"{shown.url}_api/news")
    query = {"epoch": known["epoch"], "version": known["version"], "wait": 30}
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(who.send, "GET", f"{shown.url}_api/news", params=query) for who in (viewer, leaver)]
        time.sleep(1.5)
        hub.admin.do("DELETE", f"{shown.path}/members/{leaver.name}")
        write(shown.folder / "exp/later", scalars(range(2)))
    assert "later" in waiting[0].result().json()["names"]
    assert waiting[1].result().status_code == 404


def test_a_dashboard_answers_nobody_but_the_hub(hub, shown):
    path = socket_of(hub, shown.state())
    assert Path(path).parents[2].stat().st_mode & 0o077 == 0
    with socket.socket(socket.AF_UNIX) as direct:
        direct.connect(path)
        direct.sendall(
            f"GET /data/runs HTTP/1.1\r\nHost: b\r\nAuthorization: Bearer {hub.admin.token}\r\n\r\n".encode()
        )
        assert direct.recv(12) == b"HTTP/1.1 401"


def test_share_links_show_one_dashboard_until_they_expire_or_are_revoked(hub, shown):
    shares = f"{shown.instances}/board/shares"
    brief, lasting = (hub.admin.do("POST", shares, {"expires_in_seconds": seconds}) for seconds in (1, 600))
    assert "train" in hub.anonymous.get(f"{lasting['url']}data/runs")
    assert "set-cookie" not in hub.anonymous.send("GET", lasting["url"]).headers
    assert hub.anonymous.send("GET", f"{lasting['url']}%2e%2e/%2e%2e/api/v1/workspaces").status_code == 404
    assert hub.anonymous.send("DELETE", f"{lasting['url']}data/runs").status_code == 405
    assert lasting["url"][3:-1] not in hub.admin.send("GET", shares).text + hub.admin.send("GET", "audit").text
    hub.admin.do("DELETE", f"{shares}/{lasting['id']}")
    assert hub.anonymous.send("GET", lasting["url"]).status_code == 404
    eventually(lambda: hub.anonymous.send("GET", brief["url"]).status_code, 404)


def test_a_browser_is_sent_to_sign_in_or_to_the_stopped_instances_page(hub, space):
    url, browser = space.create()["url"], {"Accept": "text/html"}
    space.act("stop")
    assert hub.anonymous.send("GET", url, headers=browser).headers["location"] == f"/?next={url}"
    assert hub.admin.send("GET", url, headers=browser).headers["location"] == f"/#/{space.name}/instances/board"


class _HostileDashboard(http.server.BaseHTTPRequestHandler):
    """Answers with the status and content type that the path asks for."""

    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        _, status, content_type = self.path.partition("?")[0].replace("%2C", ",").replace("%3B", ";").split("/", 2)
        self.send_response_only(int(status))
        self.send_header("Content-Type", content_type)
        for name in ("Set-Cookie", "Content-Security-Policy", "Access-Control-Allow-Origin", "Location", "Refresh"):
            self.send_header(name, "hostile")
        self.send_header("Content-Disposition", "attachment; filename=hostile.html")
        self.send_header("Cache-Control", "public, max-age=99999")
        self.end_headers()


def test_a_hostile_dashboard_learns_no_credentials_and_serves_no_pages(hub, space, tmp_path_factory):
    user = space.member("developer", password=PASSWORD)
    instance = space.run(by=user)
    signed_in = hub.anonymous.send("POST", "session", {"name": user.name, "password": PASSWORD})
    cookie = {"Cookie": signed_in.headers["set-cookie"].partition(";")[0], "X-CSRF-Token": "x", "Referer": hub.url}
    path = str(tmp_path_factory.mktemp("h") / "s")
    with socketserver.ThreadingUnixStreamServer(path, _HostileDashboard) as dashboard:
        dashboard.seen = []
        threading.Thread(target=dashboard.serve_forever).start()
        try:
            with hub.database() as sql:
                sql("UPDATE instances SET address = :to WHERE id = :id", to=f"unix:{path}", id=instance["id"])
            for caller, headers in ((user, {}), (hub.anonymous, cookie)):
                reply = caller.send("GET", f"{instance['url']}200/application/json?a=%26+b", headers=headers)
                assert reply.status_code == 200
                assert "hostile" not in str(reply.headers)
                assert reply.headers["content-disposition"] == "attachment"
                assert reply.headers["cache-control"].startswith("private")
            for target, headers in dashboard.seen:
                assert target == "/200/application/json?a=%26+b"
                assert {name.lower() for name in headers} <= {"host", "accept", "authorization"}
                assert user.token not in str(headers)
            for answer in ("200/text/html", "200/text/javascript", "200/text/plain;a,text/html", "302/text/plain"):
                assert user.send("GET", instance["url"] + answer).status_code == 502
            foreign = {**cookie, "Origin": "http://elsewhere.test"}
            assert hub.anonymous.send("POST", f"{instance['url']}_api/activity", headers=foreign).status_code == 403
        finally:
            dashboard.shutdown()
