"""Signing in, users and tokens."""

import contextlib
import socket
import sys

import click

from stepsight.cli.hub import client, saved_login
from stepsight.cli.hub.common import CommandContext, ask_secret, hub_command, notify, omit_none, parse_duration
from stepsight.model.errors import StepsightError

OWNER_OPTION = click.option("--user", "owner", metavar="NAME", help="Act on this user's tokens (admins only).")
LOGIN_TOKEN = "login on "
# A short timeout, because the hub of an earlier login may no longer exist.
EARLIER_HUB_TIMEOUT_S = 5


@click.command()
@click.argument("url", default=client.DEFAULT_URL, envvar="STEPSIGHT_HUB_URL")
@click.option("--user", "name", metavar="NAME", help="The password is asked for, or read from stdin.")
@click.option("--with-token", is_flag=True, help="Ask for a token from the console instead, as single sign-on needs.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def login(url: str, name: str | None, with_token: bool, as_json: bool) -> None:
    """Sign in to the hub at URL, and keep a token for later commands."""
    if with_token and name:
        raise click.UsageError("A token already identifies its user. Leave out --user.")
    hub = client.Client(url)
    name, token, token_id = _ask_token(hub.url) if with_token else _token_from_password(hub, name)
    earlier: dict[str, str] = {}
    with contextlib.suppress(StepsightError):  # Signing in again is how a user repairs a damaged file.
        earlier = saved_login.load_login()
    saved_login.save_login({"url": hub.url, "user": name, "token": token, "token_id": token_id})
    if earlier and earlier["token"] != token:
        _revoke_replaced(earlier)
    CommandContext(hub, None, as_json).output({"url": hub.url, "user": name}, f"Signed in to {hub.url} as {name}.")


def _revoke_replaced(saved: dict[str, str]) -> None:
    """Revokes the previous token if `login` created it. A pasted token may still be in use elsewhere."""
    tokens = ("users", saved["user"], "tokens")
    try:
        hub = client.Client(saved["url"], saved["token"], timeout_s=EARLIER_HUB_TIMEOUT_S)
        if any(one["id"] == saved["token_id"] and one["name"].startswith(LOGIN_TOKEN) for one in hub.list_all(*tokens)):
            hub.call("DELETE", *tokens, saved["token_id"])
    except client.UnreachableError as error:
        notify(f"The earlier login's token, {saved['token_id']}, was not revoked. {error}")
    except StepsightError:
        pass  # The hub no longer accepts it.


def _ask_token(url: str) -> tuple[str, str, str]:
    if sys.stdin.isatty():
        notify(f"Make a token at {url}/#/-/account, and paste it here.")
    token = ask_secret("Token").strip()
    session = client.Client(url, token).call("GET", "session")
    return session["user"]["name"], token, session["token_id"]


def _token_from_password(hub: client.Client, name: str | None) -> tuple[str, str, str]:
    if name is None:
        if hub.call("GET", "sign-in")["sso"]:
            notify("If you use single sign-on, you have no password here: add --with-token.")
        name = click.prompt("User", err=True)
    session = hub.sign_in(name, ask_secret("Password"))
    purpose = {"name": LOGIN_TOKEN + socket.gethostname()}
    issued = hub.call("POST", "users", session["user"]["name"], "tokens", body=purpose)
    hub.call("DELETE", "session")
    return session["user"]["name"], issued["token"], issued["id"]


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def logout(as_json: bool) -> None:
    """Revoke and forget the token that `login` kept."""
    if not (saved := saved_login.load_login()):
        raise StepsightError("You are not signed in.")
    hub = CommandContext(client.Client(saved["url"], saved["token"]), None, as_json)
    try:
        hub.client.call("DELETE", "users", saved["user"], "tokens", saved["token_id"])
    except StepsightError as error:
        notify(f"{saved['token_id']} was not revoked. {error}")
    with contextlib.suppress(FileNotFoundError):
        saved_login.login_file().unlink()
    hub.output(None, f"Signed out of {saved['url']}.")


@click.group()
def user() -> None:
    """Accounts."""


@user.command("list")
@hub_command(in_workspace=False)
def list_users(hub: CommandContext) -> None:
    """List the accounts."""
    hub.table(hub.client.list_all("users"), {"name": "name", "admin": "admin", "disabled": "disabled", "sso": "sso"})


@user.command("create")
@click.argument("name")
@click.option("--admin", is_flag=True, help="Let them do anything, anywhere.")
@click.option("--no-password", is_flag=True, help="For an account that only uses tokens.")
@click.option("--sso", is_flag=True, help="Reserve it for the first single sign-on with that name.")
@hub_command(in_workspace=False)
def create_user(hub: CommandContext, name: str, admin: bool, no_password: bool, sso: bool) -> None:
    """Create an account. Its password is asked for, or read from stdin."""
    password = None if no_password or sso else ask_secret(f"Password for {name}", confirm=True)
    account = omit_none(name=name, admin=admin, password=password, sso=sso)
    hub.output(hub.client.call("POST", "users", body=account), f"Created {name}.")


@user.command("change")
@click.argument("name")
@click.option("--admin/--no-admin", default=None, help="Make them an admin, or not.")
@click.option(
    "--disable/--enable", "disabled", default=None, help="Lock them out and stop their instances, or undo it."
)
@click.option("--sso/--no-sso", default=None, help="Have them use single sign-on in place of a password, or undo it.")
@hub_command(in_workspace=False)
def change_user(hub: CommandContext, name: str, admin: bool | None, disabled: bool | None, sso: bool | None) -> None:
    """Change whether an account is an admin, is disabled, or uses single sign-on."""
    if not (change := omit_none(admin=admin, disabled=disabled, sso=sso)):
        raise click.UsageError("Give --admin, --no-admin, --disable, --enable, --sso or --no-sso.")
    hub.output(hub.client.call("PATCH", "users", name, body=change), f"Changed {name}.")


@user.command()
@click.argument("name", required=False)
@hub_command(in_workspace=False)
def password(hub: CommandContext, name: str | None) -> None:
    """Set a password: your own, or as an admin NAME's."""
    me = hub.client.call("GET", "session")["user"]
    name = name or me["name"]
    current = ask_secret("Current password") if name == me["name"] and not me["admin"] else None
    change = omit_none(password=ask_secret("New password", confirm=True), current_password=current)
    hub.output(hub.client.call("PATCH", "users", name, body=change), f"Set the password of {name}.")


@click.group()
def token() -> None:
    """API tokens."""


@token.command("list")
@OWNER_OPTION
@hub_command(in_workspace=False)
def list_tokens(hub: CommandContext, owner: str | None) -> None:
    """List the tokens that work."""
    tokens = hub.client.list_all("users", owner or hub.user, "tokens")
    hub.table(tokens, {"id": "id", "name": "name", "created": "created_at", "expires": "expires_at"})


@token.command("create")
@click.argument("name", default="")
@click.option("--expires", metavar="DURATION", callback=parse_duration, help="Such as 30d.  [default: never]")
@OWNER_OPTION
@hub_command(in_workspace=False)
def create_token(hub: CommandContext, name: str, expires: int | None, owner: str | None) -> None:
    """Print a new token. It cannot be shown again."""
    issued = hub.client.call(
        "POST", "users", owner or hub.user, "tokens", body=omit_none(name=name, expires_in_seconds=expires)
    )
    hub.output(issued, issued["token"])


@token.command("revoke")
@click.argument("token_id", metavar="ID")
@OWNER_OPTION
@hub_command(in_workspace=False)
def revoke_token(hub: CommandContext, token_id: str, owner: str | None) -> None:
    """Revoke a token."""
    hub.output(hub.client.call("DELETE", "users", owner or hub.user, "tokens", token_id), f"Revoked {token_id}.")
