"""Probes, metrics and logs."""

import contextlib
import json
import re
import socket
from pathlib import Path

import httpx
import pytest
from board.launching import eventually
from hub.hubs import PASSWORD, RunningHub, SampleWorkspace
from prometheus_client.parser import text_string_to_metric_families

CONFIG = 'pools = [{ name = "lab", vcpus = 1, memory_gib = 4, users = ["admin"] }]'


@pytest.fixture(scope="module")
def hub(tmp_path_factory, new_database):
    with RunningHub(tmp_path_factory.mktemp("hub"), CONFIG, **new_database()) as watched:
        watched.flags += ["--log-format=json", "--metrics-port=0"]
        watched.start()
        yield watched


def lines_of(hub, message):
    return [line for line in map(json.loads, hub.stderr.splitlines()) if line["message"] == message]


def test_metrics_count_requests_by_route_and_give_the_hubs_state(hub, space):
    for name in ("first", "second"):
        space.create(name, resources={"type": "quota", "pool": "lab"})
    space.wait("first", "running")
    for path in ("/made-up", "/s/made-up/", "/w/made-up/b/"):
        hub.anonymous.send("GET", path)
        hub.anonymous.send("PROPFIND", path)
    port = re.search(r"Metrics are on port (\d+)", hub.stderr)[1]
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert "process_resident_memory_bytes" in {family.name for family in text_string_to_metric_families(text)}
    assert ("made-up" in text, "PROPFIND" in text) == (False, False)
    metrics = hub.metrics()
    assert metrics["reconcile_seconds_count"] > 0
    assert {
        "leader": 1,
        "database_up": 1,
        'instances{status="running"}': 1,
        'instances{status="queued"}': 1,
        'instances{status="failed"}': 0,
        'pool_vcpus{part="used",pool="lab"}': 1,
        'pool_memory_bytes{part="used",pool="lab"}': 2 << 30,
        'pool_memory_bytes{part="total",pool="lab"}': 4 << 30,
        'events_total{action="create_instance",outcome="done"}': 2,
        'requests_total{method="POST",route="/api/v1/workspaces/{workspace}/instances",status="201"}': 2,
        'requests_total{method="GET",route="other",status="404"}': 1,
    }.items() <= metrics.items()


def test_every_line_of_the_log_is_json_and_none_holds_a_secret(hub):
    space = SampleWorkspace(hub, "logged")
    user = space.member("developer", "logging", PASSWORD)
    space.run(by=user)
    link = user.do("POST", f"{space.instances}/board/shares", {})["url"]
    signed_in = hub.anonymous.send("POST", "session", {"name": user.name, "password": PASSWORD})
    hub.anonymous.send("POST", "session", {"name": "my-password-by-mistake", "password": PASSWORD})
    user.do("POST", f"{space.path}/jobs", {"name": '"}\N{LINE SEPARATOR}{"'})
    hub.admin.refused(409, "POST", "workspaces", {"name": "logged"})
    hub.anonymous.get(f"{link}data/runs", asked="in-the-query")
    eventually(lambda: lines_of(hub, "request")[-1]["route"], "/s/{link}/{path}")
    assert {"status": 200, "instance": "board", "user": None}.items() <= lines_of(hub, "request")[-1].items()
    audited = [(line["action"], line["actor"]) for line in lines_of(hub, "audit") if line["workspace"] == "logged"]
    saved = hub.admin.get(f"{space.path}/audit")["items"]
    assert audited == [(event["action"], event["actor"]) for event in reversed(saved)]
    secrets = [
        PASSWORD,
        user.token,
        hub.admin.token,
        link[3:-1],
        *signed_in.cookies.values(),
        "mistake",
        "in-the-query",
    ]
    assert [secret for secret in secrets if secret in hub.stderr] == []
    space.clear()


def test_a_replica_with_an_outdated_schema_is_alive_but_not_ready(hub):
    assert hub.anonymous.get("/readyz") == {"status": "ok"}
    with hub.database() as sql:
        [(revision,)] = sql("SELECT version_num FROM alembic_version")
        sql("UPDATE alembic_version SET version_num = 'newer'")
        try:
            assert "Upgrade this replica" in hub.anonymous.refused(503, "GET", "/readyz")
            assert hub.anonymous.get("/livez") == {"status": "ok"}
        finally:
            sql("UPDATE alembic_version SET version_num = :revision", revision=revision)


def test_the_deployments_address_takes_ipv4_and_ipv6_and_trusts_a_proxy_on_either(tmp_path):
    manifest = (Path(__file__).parents[2] / "deploy/hub/deployment.yaml").read_text()
    with RunningHub(tmp_path, 'trusted_proxies = ["127.0.0.1", "::1"]') as hub:
        hub.flags += [re.search(r'--host=[^"\s]+', manifest)[0], "--metrics-port=0"]
        hub.start()
        port, metrics_port = hub.url.rpartition(":")[2], re.search(r"Metrics are on port (\d+)", hub.stderr)[1]
        hosts = ["127.0.0.1"]
        with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
            hosts.append("[::1]")
        for number, host in enumerate(hosts):
            hub.url, caller = f"http://{host}:{port}", f"192.0.2.{number}"
            hub.admin.send("POST", "users", {"name": f"via{number}"}, headers={"X-Forwarded-For": caller})
            assert hub.admin.get("audit")["items"][0]["address"] == caller
            assert hub.http.get(f"http://{host}:{metrics_port}/metrics").is_success


def test_the_manual_lists_every_metric(hub):
    manual = (Path(__file__).parents[2] / "docs/hub-replicas.md").read_text()
    names = {re.sub(r"(_bucket|_count|_sum)?({.*)?$", "", sample) for sample in hub.metrics()}
    assert [name for name in names if f"`{name}`" not in manual and not name.endswith("_created")] == []
