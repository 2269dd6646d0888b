"""The `info`, `usage` and `audit` commands."""

from typing import Any

import click

from stepsight.cli.hub.common import (
    Columns,
    CommandContext,
    aligned,
    duration,
    hub_command,
    local_time,
    parse_time,
    size,
    tabulated,
)
from stepsight.model.text import printable

ALL_OPTION = click.option("--all", "everywhere", is_flag=True, help="Cover the whole hub (admins only).")


@click.command()
@hub_command(in_workspace=False)
def info(hub: CommandContext) -> None:
    """Show the resources on offer, and which limits are enforced."""
    hub_info = hub.client.call("GET", "info")
    sections = {
        "mount root": hub_info["mount_roots"],
        "endpoint": [
            f"{one['url']}{'' if one['everyone'] else ' (from networks only)'}" for one in hub_info["endpoints"]
        ],
        "free": [f"{size(hub_info['free']['used'])} used of {size(hub_info['free']['total'])}"],
        "instance type": [
            f"{one['name']}: {size(one)}, {one['price_per_hour']:.15g} {hub_info['currency']} an hour"
            for one in hub_info["instance_types"]
        ],
        "pool": [f"{one['name']}: {size(one['used'])} used of {size(one['total'])}" for one in hub_info["pools"]],
        "region": [
            f"{one['name']}{'' if one['job_dashboards'] else ' (no job dashboards)'}" for one in hub_info["regions"]
        ],
        "network": [
            f"{one['name']}/{subnet['name']}/{group['name']} in {one['region']}"
            for one in hub_info["networks"]
            for subnet in one["subnets"]
            for group in one["security_groups"]
        ],
        **{f"{one['name']} limit": [f"{one['enforcement']}. {one['detail']}"] for one in hub_info["limits"]},
    }
    hub.output(hub_info, aligned([[title, printable(line)] for title, lines in sections.items() for line in lines]))


@click.command()
@click.option("--since", metavar="TIME", callback=parse_time, help="[default: the start of the month, in UTC]")
@click.option("--until", metavar="TIME", callback=parse_time, help="[default: now]")
@ALL_OPTION
@hub_command()
def usage(hub: CommandContext, everywhere: bool, **period: Any) -> None:
    """Report how long instances ran, and what that cost."""
    report = hub.client.call("GET", *(() if everywhere else hub.workspace), "usage", query=period)
    columns: Columns = {
        **{key: key for key in ("workspace", "instance", "owner", "resources", "plan")},
        "ran for": lambda line: duration(line["seconds"]),
        "cost": lambda line: f"{line['cost']:.4f}",
    }
    total = f"{duration(report['seconds'])} and {report['cost']:.4f} {report['currency']}"
    between = f"from {local_time(report['since'])} to {local_time(report['until'])}"
    hub.output(report, f"{tabulated(report['items'], columns)}\n\nIn all {total}, {between}.")


@click.command()
@click.option("--actor", metavar="NAME", help="Only what this user did.")
@click.option("--action", metavar="NAME", help="Only this, such as create_instance.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=50, show_default=True, help="The newest N.")
@ALL_OPTION
@hub_command()
def audit(hub: CommandContext, everywhere: bool, **filters: Any) -> None:
    """Print the audit log, newest first."""
    events = hub.client.list_all(*(() if everywhere else hub.workspace), "audit", **filters)
    hub.table(events, {key: key for key in ("at", "actor", "action", "workspace", "target", "outcome", "detail")})
