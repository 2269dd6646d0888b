"""Each limit in the reference accepts its maximum, and rejects anything beyond it."""

import json

import pytest
from hub.hubs import PASSWORD

JSON = {"Content-Type": "application/json"}


@pytest.mark.both_databases
def test_names_passwords_descriptions_pages_and_links(hub, space):
    space.create()
    edges = [
        ("workspaces", lambda size: {"name": "w" * size}, 63),
        ("workspaces", lambda size: {"name": "described", "description": "😀" * size}, 4096),
        ("users", lambda size: {"name": "u" * size}, 127),
        ("users", lambda size: {"name": "long", "password": "😀" * size}, 1024),
        ("users", lambda size: {"name": "short", "password": "p" * (20 - size)}, 10),
        (
            f"{space.path}/jobs",
            lambda size: {"mounts": [{"path": f"/{n}", "dataset": "logs"} for n in range(size)]},
            100,
        ),
        (f"{space.instances}/board/shares", lambda size: {"expires_in_seconds": size}, 366 * 86400),
    ]
    for path, body, most in edges:
        hub.admin.refused(422, "POST", path, body(most + 1))
        hub.admin.do("POST", path, body(most))
    assert hub.anonymous.send("POST", "session", {"name": "long", "password": "😀" * 1024}).status_code == 201
    assert [hub.admin.send("GET", f"users?page_size={size}").status_code for size in (500, 501)] == [200, 422]


def test_an_instance_with_the_longest_name_and_the_most_mounts_runs(space):
    name, mount = "n" * 63, space.body()["mounts"]
    space.refused(422, mounts=mount * 101)
    space.run(name, mounts=mount * 100)
    assert len(space.runs(name)) == 100


def test_a_path_that_no_dashboard_could_open_is_refused_at_once(space):
    def mounts(size):
        return [{"type": "dataset", "dataset": "logs", "path": ("p" * 99 + "/") * (size // 100) + "p" * (size % 100)}]

    assert "4096 characters" in space.refused(422, mounts=mounts(4097))
    assert "too long" in space.refused(422, mounts=mounts(4096))
    assert space.run(mounts=mounts(3500))["warning"]


def test_a_request_is_cut_off_at_its_limit_even_without_a_stated_length(hub, space):
    url = space.run()["url"]
    for path, body, most in (
        ("workspaces", {"name": "padded"}, 1 << 20),
        (f"{url}_api/scalars/csv", {"runs": ["train"], "tags": ["loss"]}, 16 << 20),
    ):
        padded = json.dumps(body).encode().ljust(most)
        assert hub.admin.send("POST", path, content=iter([padded, b" "]), headers=JSON).status_code == 413
        assert hub.admin.send("POST", path, content=padded, headers=JSON).is_success


@pytest.mark.both_databases
def test_fifty_wrong_passwords_from_anywhere_lock_a_name_for_five_minutes(hub):
    user = hub.user(password=PASSWORD)
    attempt = "POST", "session", {"name": user.name, "password": PASSWORD}
    with hub.database() as sql:
        [(now,)] = sql("SELECT max(at) FROM audit")
        for n in range(50):
            sql("INSERT INTO guesses VALUES (:id, :name, :id, :at)", id=f"192.0.2.{n}", name=user.name, at=now)
        assert "Try again in" in hub.anonymous.refused(429, *attempt)
        sql("UPDATE guesses SET at = at - 300 WHERE id = '192.0.2.0'")
    hub.anonymous.do(*attempt)
