import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from board.launching import STEPSIGHT
from hub.hubs import ADMIN_TOKEN, PASSWORD, Caller


@pytest.fixture(scope="module")
def config():
    return 'trusted_proxies = ["127.0.0.1/32"]'


def sign_in(hub, name, password=PASSWORD, **headers):
    return hub.anonymous.send("POST", "session", {"name": name, "password": password}, headers=headers)


def browser_headers(reply):
    return {"Cookie": reply.headers["set-cookie"].partition(";")[0], "X-CSRF-Token": reply.json()["csrf_token"]}


def test_the_first_admins_secrets_are_printed_once(own_hub):
    hub = own_hub(program=STEPSIGHT, STEPSIGHT_HUB_ADMIN_TOKEN="")  # Not forked: the real command, unpatched.
    token, password = re.findall(r"only this once: (\S+)", hub.printed)
    hub.stop()
    hub.start()
    assert "once" not in hub.printed
    assert Caller(hub, "admin", token).get("session")["user"]["admin"]
    assert sign_in(hub, "admin", password).status_code == 201
    assert token not in hub.stored()
    assert password not in hub.stored()
    assert {path.stat().st_mode & 0o077 for path in [*hub.data.glob("hub.db*"), hub.data / "secret.key"]} == {0}


@pytest.mark.both_databases
def test_a_revoked_token_in_the_environment_stays_revoked_and_a_new_one_lets_the_admin_back_in(own_hub):
    hub = own_hub()
    assert ADMIN_TOKEN not in hub.printed + hub.stderr
    (token,) = hub.admin.get("users/admin/tokens")["items"]
    hub.admin.do("DELETE", f"users/admin/tokens/{token['id']}")
    hub.stop()
    hub.start()
    hub.admin.refused(401, "GET", "session")
    hub.stop()
    hub.env["STEPSIGHT_HUB_ADMIN_TOKEN"] = "another"
    hub.start()
    Caller(hub, "admin", "another").do("PATCH", "users/admin", {"password": PASSWORD})
    assert sign_in(hub, "admin").status_code == 201


@pytest.mark.both_databases
def test_tokens_expire_and_can_be_revoked(hub):
    user = hub.user()
    brief, lasting = (user.do("POST", f"users/{user.name}/tokens", {"expires_in_seconds": n}) for n in (1, 3600))
    time.sleep(1.1)
    Caller(hub, "", brief["token"]).refused(401, "GET", "session")
    assert Caller(hub, "", lasting["token"]).get("session")["user"]["name"] == user.name
    assert lasting["token"] not in user.send("GET", f"users/{user.name}/tokens").text
    user.do("DELETE", f"users/{user.name}/tokens/{lasting['id']}")
    Caller(hub, "", lasting["token"]).refused(401, "GET", "session")


def test_the_cookie_is_guarded_and_ends_with_the_session(hub):
    user = hub.user(password=PASSWORD)
    reply = sign_in(hub, f" {user.name.upper()} ")
    assert {"HttpOnly", "SameSite=lax", "Path=/"} <= set(reply.headers["set-cookie"].split("; "))
    over_https = sign_in(hub, user.name, **{"X-Forwarded-Proto": "https"}).headers["set-cookie"]
    assert over_https.startswith("__Host-")
    assert "; Secure" in over_https
    headers = browser_headers(reply)
    Caller(hub, "", headers["Cookie"].partition("=")[2]).refused(401, "GET", "session")
    assert hub.anonymous.send("DELETE", "session", headers=headers).status_code == 204
    assert hub.anonymous.send("GET", "session", headers=headers).status_code == 401


def test_a_cookie_needs_the_csrf_token_and_the_same_origin_for_changes(hub):
    user = hub.user(password=PASSWORD)
    good, other = (browser_headers(sign_in(hub, user.name)) for _ in range(2))

    def status(**headers):
        return hub.anonymous.send("POST", f"users/{user.name}/tokens", {}, headers=good | headers).status_code

    assert status(Origin=hub.url) == 201
    assert status(**{"X-CSRF-Token": ""}) == 403
    assert status(**{"X-CSRF-Token": other["X-CSRF-Token"]}) == 403
    assert status(Origin="http://elsewhere.test") == 403
    assert status(Origin="null") == 403
    assert status(**{"Sec-Fetch-Site": "same-site"}) == 403
    assert sign_in(hub, user.name, Origin="http://elsewhere.test").status_code == 403


@pytest.mark.both_databases
def test_guessing_is_throttled_even_in_parallel_and_locks_nobody_else_out(hub):
    user, guesser = hub.user(password=PASSWORD), {"X-Forwarded-For": "192.0.2.1"}
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda n: sign_in(hub, user.name, f"guess {n}", **guesser), range(12)))
    assert sorted(reply.status_code for reply in replies) == [401] * 5 + [429] * 7
    right_at_last = sign_in(hub, user.name, **guesser)
    assert right_at_last.status_code == 429
    assert 0 < int(right_at_last.headers["retry-after"]) <= 300
    assert sign_in(hub, user.name, **{"X-Forwarded-For": "192.0.2.2"}).status_code == 201


def test_spraying_names_from_one_network_is_throttled(hub):
    statuses = [sign_in(hub, f"name{n}", **{"X-Forwarded-For": f"2001:db8::{n + 1}"}).status_code for n in range(31)]
    assert statuses == [401] * 30 + [429]


@pytest.mark.both_databases
def test_an_unknown_name_looks_like_a_wrong_password_and_is_not_logged(hub):
    user = hub.user(password=PASSWORD)
    assert sign_in(hub, "typed-my-password").json() == sign_in(hub, user.name, "wrong").json()
    failures = hub.admin.get("audit", action="check_password", page_size=2)["items"]
    assert [event["target"] for event in failures] == [user.name, "(unknown user)"]


@pytest.mark.both_databases
def test_a_new_password_needs_the_old_and_signs_other_browsers_out(hub):
    user = hub.user(password=PASSWORD)
    elsewhere, path = browser_headers(sign_in(hub, user.name)), f"users/{user.name}"
    assert "current password" in user.refused(403, "PATCH", path, {"password": "mot de passe \u00e9"})
    user.refused(403, "PATCH", path, {"password": "mot de passe \u00e9", "current_password": "wrong"})
    assert "shortish" not in user.refused(422, "PATCH", path, {"password": "shortish", "current_password": PASSWORD})
    user.do("PATCH", path, {"password": "mot de passe \u00e9", "current_password": PASSWORD})
    assert hub.anonymous.send("GET", "session", headers=elsewhere).status_code == 401
    assert sign_in(hub, user.name, "mot de passe e\u0301").status_code == 201


@pytest.mark.both_databases
def test_the_last_admin_and_the_last_owner_cannot_be_removed(hub, space):
    for change in ({"admin": False}, {"disabled": True}):
        assert "only admin" in hub.admin.refused(409, "PATCH", "users/admin", change)
    assert "only owner" in hub.admin.refused(409, "DELETE", f"{space.path}/members/admin")
    assert "only owner" in hub.admin.refused(409, "PUT", f"{space.path}/members/admin", {"role": "viewer"})


@pytest.mark.parametrize("how", ["removed", "demoted", "disabled"])
@pytest.mark.both_databases
def test_losing_access_stops_instances_and_ends_links(hub, space, how):
    user = space.member("developer")
    space.run(by=user)
    link = user.do("POST", f"{space.instances}/board/shares", {})["url"]
    assert hub.anonymous.get(f"{link}data/runs") == ["train"]
    hub.admin.do(
        *{
            "removed": ("DELETE", f"{space.path}/members/{user.name}"),
            "demoted": ("PUT", f"{space.path}/members/{user.name}", {"role": "viewer"}),
            "disabled": ("PATCH", f"users/{user.name}", {"disabled": True}),
        }[how]
    )
    assert hub.anonymous.send("GET", f"{link}data/runs").status_code == 404
    assert "may no longer" in space.wait("board", "stopped")["reason"]
    hub.admin.refused(409, "POST", f"{space.instances}/board/start")
    hub.admin.do("PATCH", f"users/{user.name}", {"disabled": False})
    hub.admin.do("PUT", f"{space.path}/members/{user.name}", {"role": "developer"})
    assert hub.anonymous.send("GET", f"{link}data/runs").status_code == 404
    assert user.get(f"{space.instances}/board/shares")["items"] == []


def test_a_demotion_deletes_only_links_that_the_new_role_could_not_create(hub, space):
    user = space.member("owner")
    for name, owner in (("own", user), ("other", hub.admin)):
        space.create(name, by=owner)
        user.do("POST", f"{space.instances}/{name}/shares", {})
    for role in ("developer", "owner"):
        hub.admin.do("PUT", f"{space.path}/members/{user.name}", {"role": role})
    assert [user.get(f"{space.instances}/{name}/shares")["total"] for name in ("own", "other")] == [1, 0]


def test_someone_in_no_workspace_learns_nothing_of_the_hubs_set_up(hub, space):
    def lists(user):
        return {key for key, value in user.get("info").items() if isinstance(value, list) and value}

    user = space.member("viewer")
    assert lists(user) == {"mount_roots", "instance_types", "regions", "limits"}
    hub.admin.do("DELETE", f"{space.path}/members/{user.name}")
    assert lists(user) == set()


@pytest.mark.both_databases
def test_the_audit_log_has_changes_and_refusals(hub, space):
    viewer, developer = space.member("viewer"), space.member("developer")
    space.create(by=developer, visibility="workspace")
    viewer.refused(403, "POST", f"{space.instances}/board/stop")
    space.refused(422, by=developer, region="nowhere")
    developer.do("DELETE", f"{space.instances}/board")
    events = hub.admin.get(f"{space.path}/audit", page_size=3)["items"]
    assert [(event["actor"], event["action"], event["target"], event["outcome"]) for event in events] == [
        (developer.name, "delete_instance", "board", "done"),
        (viewer.name, "stop_instance", "board", "refused"),
        (developer.name, "create_instance", "board", "done"),
    ]
