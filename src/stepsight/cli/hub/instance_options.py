"""The flags that describe an instance, and the request body built from them."""

from collections.abc import Callable
from typing import Any

import click

from stepsight.cli.hub.common import Record, omit_none, parse_duration, parse_time
from stepsight.cli.hub.workspaces import DESCRIPTION, bucket_options, credentials

OPTIONS: tuple[Callable[[Callable[..., None]], Callable[..., None]], ...] = (
    click.option("--dataset", metavar="NAME[:PATH]", multiple=True, help="Mount a dataset, or a summary path in it."),
    click.option("--job", metavar="ID:PATH", multiple=True, help="Mount a job's logs, by the full path that it sees."),
    click.option("--bucket", metavar="URI", multiple=True, help="Mount an s3:// or oss:// path."),
    bucket_options,
    click.option("--free", is_flag=True, help="Use the free allowance, as a new instance does by default."),
    click.option("--instance-type", metavar="NAME", help="Pay as you go for this type; `hub info` lists them."),
    click.option("--pool", metavar="NAME", help="Use this quota pool."),
    click.option("--vcpus", type=float, metavar="N", help="If free or in a pool.  [default: 1]"),
    click.option("--memory-gib", type=float, metavar="N", help="If free or in a pool.  [default: 2]"),
    click.option("--priority", type=click.IntRange(1, 9), metavar="1-9", help="In a pool.  [default: 1, the lowest]"),
    click.option("--region", metavar="NAME", help="[default: that of its job, pool or network]"),
    click.option("--network", metavar="NAME/SUBNET/GROUP", help="For pay-as-you-go only; `none` leaves it."),
    click.option("--stop-at", metavar="TIME", callback=parse_time, help="Auto-stop then, such as '2030-01-31 18:00'."),
    click.option(
        "--stop-after", metavar="DURATION", callback=parse_duration, help="Auto-stop after running this long."
    ),
    click.option("--stop-idle", metavar="DURATION", callback=parse_duration, help="Auto-stop when unused this long."),
    click.option("--visibility", type=click.Choice(["private", "workspace"]), help="Who sees it.  [default: private]"),
    DESCRIPTION,
)
OWN_FIELDS = {
    "free": ("vcpus", "memory_gib"),
    "pay_as_you_go": ("instance_type",),
    "quota": ("pool", "vcpus", "memory_gib", "priority"),
}


def instance_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        function = option(function)
    return function


def request_from(flags: Record, current: Record | None = None) -> dict[str, Any]:
    """A body with only the given flags. Resource and auto-stop fields that are not given come from `current`."""
    body = omit_none(
        mounts=_mounts(flags, current["mounts"] if current else []) or None,
        resources=_resources(flags, current["resources"] if current else {"type": "free"}),
        **{key: flags[key] for key in ("region", "visibility", "description")},
    )
    if stops := omit_none(at=flags["stop_at"], after_seconds=flags["stop_after"], idle_seconds=flags["stop_idle"]):
        body["auto_stop"] = {**(current["auto_stop"] if current else {}), **stops}
    if flags["network"] == "none":
        body["network"] = None
    elif flags["network"] is not None:
        if len(parts := flags["network"].split("/")) != 3:
            raise click.UsageError("--network takes NAME/SUBNET/GROUP. `stepsight hub info` lists them.")
        body["network"] = dict(zip(("name", "subnet", "security_group"), parts, strict=True))
    return body


def _mounts(flags: Record, current: list[Record]) -> list[dict[str, Any]]:
    mounts: list[dict[str, Any]] = []
    for kind in ("dataset", "job"):
        for source, _, path in (text.partition(":") for text in flags[kind]):
            mounts.append({"type": kind, kind: source, "path": path})
    if not flags["bucket"] and (flags["endpoint"] or flags["bucket_region"] or flags["access_key_id"]):
        raise click.UsageError("--endpoint, --bucket-region and --access-key-id go with --bucket.")
    connection = omit_none(endpoint=flags["endpoint"], bucket_region=flags["bucket_region"])
    connection |= omit_none(credentials=credentials(flags["access_key_id"]))
    return mounts + [
        {"type": "object_store", "uri": uri, **_saved_connection(uri, connection, current), **connection}
        for uri in flags["bucket"]
    ]


def _saved_connection(uri: str, connection: Record, current: list[Record]) -> dict[str, Any]:
    """If no keys were given, reuse those of an existing mount that covers this path. An exact match comes first."""
    for mount in sorted(current, key=lambda mount: mount["uri"] != uri.rstrip("/")):
        covers_uri = mount["credentials_scope"] and f"{uri}/".startswith(f"{mount['credentials_scope']}/")
        same_endpoint = connection.get("endpoint", mount["endpoint"]) == mount["endpoint"]
        if covers_uri and same_endpoint and "credentials" not in connection:
            return omit_none(
                credentials_of=mount["name"], endpoint=mount["endpoint"], bucket_region=mount["bucket_region"]
            )
    return {}


def _resources(flags: Record, current: Record) -> dict[str, Any] | None:
    choices = {"free": flags["free"], "pay_as_you_go": flags["instance_type"], "quota": flags["pool"]}
    chosen = [kind for kind, flag in choices.items() if flag]
    if len(chosen) > 1:
        raise click.UsageError("Give only one of --free, --instance-type and --pool.")
    fields = omit_none(**{key: flags[key] for keys in OWN_FIELDS.values() for key in keys})
    if not chosen and not fields:
        return None
    kind = chosen[0] if chosen else current["type"]
    if unexpected := [key for key in fields if key not in OWN_FIELDS[kind]]:
        raise click.UsageError(
            f"--{unexpected[0].replace('_', '-')} does not go with {kind.replace('_', '-')} resources."
        )
    kept = omit_none(**{key: current.get(key) for key in OWN_FIELDS[kind]}) if kind == current["type"] else {}
    return {"type": kind, **kept, **fields}
