"""Workspaces, their members and their datasets."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stepsight.cli.hub.common import Columns, Remote, ask_secret, given, remote
from stepsight.model.paths import expand_home

DESCRIPTION = click.option("--description", metavar="TEXT", help="A note for colleagues.")
ACCESS_KEY = click.option(
    "--access-key-id",
    metavar="ID",
    help="A bucket's key. Its secret comes from STEPSIGHT_SECRET_ACCESS_KEY, or is asked for, or read from stdin.",
)
DATASET: Columns = {"name": "name", "location": "uri", "endpoint": "endpoint", "network": "network", "owner": "owner"}


def bucket_options(function: Callable[..., None]) -> Callable[..., None]:
    endpoint = click.option("--endpoint", metavar="URL", help="A bucket's endpoint, if the admin allows several.")
    region = click.option("--bucket-region", metavar="NAME", help="A bucket's region, if it is not the endpoint's.")
    return endpoint(region(ACCESS_KEY(function)))


def credentials(access_key_id: str | None) -> dict[str, str] | None:
    if access_key_id is None:
        return None
    secret = os.environ.get("STEPSIGHT_SECRET_ACCESS_KEY") or ask_secret("Secret access key")
    return {"access_key_id": access_key_id, "secret_access_key": secret}


def as_uri(location: str) -> str:
    return location if "://" in location else Path(os.path.normpath(expand_home(location).absolute())).as_uri()


@click.group()
def workspace() -> None:
    """Workspaces."""


@workspace.command("list")
@remote(in_workspace=False)
def list_workspaces(hub: Remote) -> None:
    """List your workspaces."""
    hub.table(hub.client.list_all("workspaces"), {"name": "name", "your role": "role", "description": "description"})


@workspace.command("create")
@click.argument("name")
@DESCRIPTION
@remote(in_workspace=False)
def create_workspace(hub: Remote, **fields: Any) -> None:
    """Create a workspace, with you as its owner."""
    hub.say(hub.client.call("POST", "workspaces", body=given(**fields)), f"Created {fields['name']}.")


@workspace.command("delete")
@click.argument("name")
@remote(in_workspace=False)
def delete_workspace(hub: Remote, name: str) -> None:
    """Delete a workspace that has no instances."""
    hub.say(hub.client.call("DELETE", "workspaces", name), f"Deleted {name}.")


@click.group()
def member() -> None:
    """A workspace's members."""


@member.command("list")
@remote()
def list_members(hub: Remote) -> None:
    """List the members."""
    hub.table(hub.client.list_all(*hub.workspace, "members"), {"user": "user", "role": "role"})


@member.command("set")
@click.argument("user")
@click.argument("role", type=click.Choice(["owner", "developer", "viewer"]))
@remote()
def set_member(hub: Remote, user: str, role: str) -> None:
    """Add a member, or change their role."""
    reply = hub.client.call("PUT", *hub.workspace, "members", user, body={"role": role})
    hub.say(reply, f"{user} has the role {role} in {hub.workspace[1]}.")


@member.command("remove")
@click.argument("user")
@remote()
def remove_member(hub: Remote, user: str) -> None:
    """Remove a member, stop their instances and end their share links."""
    hub.say(hub.client.call("DELETE", *hub.workspace, "members", user), f"Removed {user} from {hub.workspace[1]}.")


@click.group()
def dataset() -> None:
    """Registered folders, volume claims and bucket prefixes."""


@dataset.command("list")
@remote()
def list_datasets(hub: Remote) -> None:
    """List the datasets."""
    hub.table(hub.client.list_all(*hub.workspace, "datasets"), DATASET)


@dataset.command("create")
@click.argument("name")
@click.argument("location")
@bucket_options
@click.option("--network", metavar="NAME", help="The network that it lives in.")
@DESCRIPTION
@remote()
def create_dataset(hub: Remote, location: str, access_key_id: str | None, **fields: Any) -> None:
    """Register LOCATION: a folder on the hub's machine, an s3:// or oss:// prefix, or pvc://CLAIM/FOLDER."""
    body = given(uri=as_uri(location), credentials=credentials(access_key_id), **fields)
    created = hub.client.call("POST", *hub.workspace, "datasets", body=body)
    hub.say(created, f"Registered {created['uri']} as {created['name']}.")


@dataset.command("show")
@click.argument("name")
@remote()
def show_dataset(hub: Remote, name: str) -> None:
    """Describe a dataset."""
    more = {"has keys": "has_credentials", "created": "created_at", "description": "description"}
    hub.details(hub.client.call("GET", *hub.workspace, "datasets", name), {**DATASET, **more})


@dataset.command("change")
@click.argument("name")
@ACCESS_KEY
@DESCRIPTION
@remote()
def change_dataset(hub: Remote, name: str, access_key_id: str | None, description: str | None) -> None:
    """Replace a dataset's keys or description."""
    if not (change := given(credentials=credentials(access_key_id), description=description)):
        raise click.UsageError("Give --access-key-id or --description.")
    hub.say(hub.client.call("PATCH", *hub.workspace, "datasets", name, body=change), f"Changed {name}.")


@dataset.command("delete")
@click.argument("name")
@remote()
def delete_dataset(hub: Remote, name: str) -> None:
    """Forget a dataset. Its files are not touched."""
    hub.say(hub.client.call("DELETE", *hub.workspace, "datasets", name), f"Deleted {name}.")
