"""Signing in, users and tokens."""

import contextlib
import socket

import click

from stepsight.cli.hub.common import Remote, ask_secret, given, parse_duration, remote, tell
from stepsight.hub import client
from stepsight.model.errors import StepsightError

WHOSE = click.option("--user", "owner", metavar="NAME", help="Another user's, for an admin.")


@click.command()
@click.argument("url", default=client.DEFAULT_URL, envvar="STEPSIGHT_HUB_URL")
@click.option("--user", "name", metavar="NAME", prompt="User", help="The password is asked for, or read from stdin.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def login(url: str, name: str, as_json: bool) -> None:
    """Sign in to the hub at URL, and keep a token for later commands."""
    browser = client.Client(url)
    session = browser.call("POST", "session", body={"name": name, "password": ask_secret("Password")})
    browser.headers["X-CSRF-Token"], name = session["csrf_token"], session["user"]["name"]
    issued = browser.call("POST", "users", name, "tokens", body={"name": f"login on {socket.gethostname()}"})
    browser.call("DELETE", "session")
    client.save_login({"url": browser.url, "user": name, "token": issued["token"], "token_id": issued["id"]})
    Remote(browser, None, as_json).say({"url": browser.url, "user": name}, f"Signed in to {browser.url} as {name}.")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def logout(as_json: bool) -> None:
    """Revoke and forget the token that `login` kept."""
    if not (saved := client.saved_login()):
        raise StepsightError("You are not signed in.")
    hub = Remote(client.Client(saved["url"], saved["token"]), None, as_json)
    try:
        hub.client.call("DELETE", "users", saved["user"], "tokens", saved["token_id"])
    except StepsightError as error:
        tell(f"{saved['token_id']} was not revoked. {error}")
    with contextlib.suppress(FileNotFoundError):
        client.login_file().unlink()
    hub.say(None, f"Signed out of {saved['url']}.")


@click.group()
def user() -> None:
    """Accounts."""


@user.command("list")
@remote(in_workspace=False)
def list_users(hub: Remote) -> None:
    """List the accounts."""
    hub.table(hub.client.every("users"), {"name": "name", "admin": "admin", "disabled": "disabled"})


@user.command("create")
@click.argument("name")
@click.option("--admin", is_flag=True, help="Let them do anything, anywhere.")
@click.option("--no-password", is_flag=True, help="For an account that only uses tokens.")
@remote(in_workspace=False)
def create_user(hub: Remote, name: str, admin: bool, no_password: bool) -> None:
    """Create an account. Its password is asked for, or read from stdin."""
    password = None if no_password else ask_secret(f"Password for {name}", confirm=True)
    hub.say(hub.client.call("POST", "users", body=given(name=name, admin=admin, password=password)), f"Created {name}.")


@user.command("change")
@click.argument("name")
@click.option("--admin/--no-admin", default=None, help="Make them an admin, or not.")
@click.option(
    "--disable/--enable", "disabled", default=None, help="Lock them out and stop their instances, or undo it."
)
@remote(in_workspace=False)
def change_user(hub: Remote, name: str, admin: bool | None, disabled: bool | None) -> None:
    """Change an account's standing."""
    if not (change := given(admin=admin, disabled=disabled)):
        raise click.UsageError("Give --admin, --no-admin, --disable or --enable.")
    hub.say(hub.client.call("PATCH", "users", name, body=change), f"Changed {name}.")


@user.command()
@click.argument("name", required=False)
@remote(in_workspace=False)
def password(hub: Remote, name: str | None) -> None:
    """Set a password: your own, or as an admin NAME's."""
    me = hub.client.call("GET", "session")["user"]
    name = name or me["name"]
    current = ask_secret("Current password") if name == me["name"] and not me["admin"] else None
    change = given(password=ask_secret("New password", confirm=True), current_password=current)
    hub.say(hub.client.call("PATCH", "users", name, body=change), f"Set the password of {name}.")


@click.group()
def token() -> None:
    """API tokens."""


@token.command("list")
@WHOSE
@remote(in_workspace=False)
def list_tokens(hub: Remote, owner: str | None) -> None:
    """List the tokens that work."""
    tokens = hub.client.every("users", owner or hub.user, "tokens")
    hub.table(tokens, {"id": "id", "name": "name", "created": "created_at", "expires": "expires_at"})


@token.command("create")
@click.argument("name", default="")
@click.option("--expires", metavar="DURATION", callback=parse_duration, help="Such as 30d.  [default: never]")
@WHOSE
@remote(in_workspace=False)
def create_token(hub: Remote, name: str, expires: int | None, owner: str | None) -> None:
    """Print a new token. It cannot be shown again."""
    issued = hub.client.call(
        "POST", "users", owner or hub.user, "tokens", body=given(name=name, expires_in_seconds=expires)
    )
    hub.say(issued, issued["token"])


@token.command("revoke")
@click.argument("token_id", metavar="ID")
@WHOSE
@remote(in_workspace=False)
def revoke_token(hub: Remote, token_id: str, owner: str | None) -> None:
    """Make a token stop working."""
    hub.say(hub.client.call("DELETE", "users", owner or hub.user, "tokens", token_id), f"Revoked {token_id}.")
