"""Workspaces, their members and their datasets."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stepsight.cli.hub.common import Columns, CommandContext, ask_secret, hub_command, omit_none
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
@hub_command(in_workspace=False)
def list_workspaces(hub: CommandContext) -> None:
    """List your workspaces."""
    hub.table(hub.client.list_all("workspaces"), {"name": "name", "your role": "role", "description": "description"})


@workspace.command("create")
@click.argument("name")
@DESCRIPTION
@hub_command(in_workspace=False)
def create_workspace(hub: CommandContext, **fields: Any) -> None:
    """Create a workspace, with you as its owner."""
    hub.output(hub.client.call("POST", "workspaces", body=omit_none(**fields)), f"Created {fields['name']}.")


@workspace.command("delete")
@click.argument("name")
@hub_command(in_workspace=False)
def delete_workspace(hub: CommandContext, name: str) -> None:
    """Delete a workspace that has no instances."""
    hub.output(hub.client.call("DELETE", "workspaces", name), f"Deleted {name}.")


@click.group()
def member() -> None:
    """A workspace's members."""


@member.command("list")
@hub_command()
def list_members(hub: CommandContext) -> None:
    """List the members."""
    hub.table(hub.client.list_all(*hub.workspace, "members"), {"user": "user", "role": "role"})


@member.command("set")
@click.argument("user")
@click.argument("role", type=click.Choice(["owner", "developer", "viewer"]))
@hub_command()
def set_member(hub: CommandContext, user: str, role: str) -> None:
    """Add a member, or change their role."""
    reply = hub.client.call("PUT", *hub.workspace, "members", user, body={"role": role})
    hub.output(reply, f"{user} has the role {role} in {hub.workspace[1]}.")


@member.command("remove")
@click.argument("user")
@hub_command()
def remove_member(hub: CommandContext, user: str) -> None:
    """Remove a member, stop their instances and end their share links."""
    hub.output(hub.client.call("DELETE", *hub.workspace, "members", user), f"Removed {user} from {hub.workspace[1]}.")


@click.group()
def dataset() -> None:
    """Registered folders, volume claims and bucket prefixes."""


@dataset.command("list")
@hub_command()
def list_datasets(hub: CommandContext) -> None:
    """List the datasets."""
    hub.table(hub.client.list_all(*hub.workspace, "datasets"), DATASET)


@dataset.command("create")
@click.argument("name")
@click.argument("location")
@bucket_options
@click.option("--network", metavar="NAME", help="The network that it lives in.")
@DESCRIPTION
@hub_command()
def create_dataset(hub: CommandContext, location: str, access_key_id: str | None, **fields: Any) -> None:
    """Register LOCATION: a folder on the hub's machine, an s3:// or oss:// prefix, or pvc://CLAIM/FOLDER."""
    body = omit_none(uri=as_uri(location), credentials=credentials(access_key_id), **fields)
    created = hub.client.call("POST", *hub.workspace, "datasets", body=body)
    hub.output(created, f"Registered {created['uri']} as {created['name']}.")


@dataset.command("show")
@click.argument("name")
@hub_command()
def show_dataset(hub: CommandContext, name: str) -> None:
    """Describe a dataset."""
    more = {"has keys": "has_credentials", "created": "created_at", "description": "description"}
    hub.details(hub.client.call("GET", *hub.workspace, "datasets", name), {**DATASET, **more})


@dataset.command("change")
@click.argument("name")
@ACCESS_KEY
@DESCRIPTION
@hub_command()
def change_dataset(hub: CommandContext, name: str, access_key_id: str | None, description: str | None) -> None:
    """Replace a dataset's keys or description."""
    if not (change := omit_none(credentials=credentials(access_key_id), description=description)):
        raise click.UsageError("Give --access-key-id or --description.")
    hub.output(hub.client.call("PATCH", *hub.workspace, "datasets", name, body=change), f"Changed {name}.")


@dataset.command("delete")
@click.argument("name")
@hub_command()
def delete_dataset(hub: CommandContext, name: str) -> None:
    """Unregister a dataset. Its files are not touched."""
    hub.output(hub.client.call("DELETE", *hub.workspace, "datasets", name), f"Deleted {name}.")
