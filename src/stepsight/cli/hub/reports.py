"""What a hub offers, what was used, and who did what."""

from typing import Any

import click

from stepsight.cli.hub.common import Columns, Remote, aligned, duration, local_time, parse_time, remote, size, tabulated
from stepsight.model.text import printable

EVERYWHERE = click.option("--all", "everywhere", is_flag=True, help="Of the whole hub, for an admin.")


@click.command()
@remote(in_workspace=False)
def info(hub: Remote) -> None:
    """Show the resources on offer, and which limits are enforced."""
    offer = hub.client.call("GET", "info")
    sections = {
        "mount root": offer["mount_roots"],
        "endpoint": [f"{one['url']}{'' if one['everyone'] else ' (from networks only)'}" for one in offer["endpoints"]],
        "free": [f"{size(offer['free']['used'])} used of {size(offer['free']['total'])}"],
        "instance type": [
            f"{one['name']}: {size(one)}, {one['price_per_hour']:.15g} {offer['currency']} an hour"
            for one in offer["instance_types"]
        ],
        "pool": [f"{one['name']}: {size(one['used'])} used of {size(one['total'])}" for one in offer["pools"]],
        "region": [
            f"{one['name']}{'' if one['job_dashboards'] else ' (no job dashboards)'}" for one in offer["regions"]
        ],
        "network": [
            f"{one['name']}/{subnet['name']}/{group['name']} in {one['region']}"
            for one in offer["networks"]
            for subnet in one["subnets"]
            for group in one["security_groups"]
        ],
        **{f"{one['name']} limit": [f"{one['enforcement']}. {one['detail']}"] for one in offer["limits"]},
    }
    hub.say(offer, aligned([[title, printable(line)] for title, lines in sections.items() for line in lines]))


@click.command()
@click.option("--since", metavar="TIME", callback=parse_time, help="[default: the start of the month, in UTC]")
@click.option("--until", metavar="TIME", callback=parse_time, help="[default: now]")
@EVERYWHERE
@remote()
def usage(hub: Remote, everywhere: bool, **period: Any) -> None:
    """Report how long instances ran, and what that cost."""
    report = hub.client.call("GET", *(() if everywhere else hub.workspace), "usage", query=period)
    columns: Columns = {
        **{key: key for key in ("workspace", "instance", "owner", "resources", "plan")},
        "ran for": lambda line: duration(line["seconds"]),
        "cost": lambda line: f"{line['cost']:.4f}",
    }
    total = f"{duration(report['seconds'])} and {report['cost']:.4f} {report['currency']}"
    between = f"from {local_time(report['since'])} to {local_time(report['until'])}"
    hub.say(report, f"{tabulated(report['items'], columns)}\n\nIn all {total}, {between}.")


@click.command()
@click.option("--actor", metavar="NAME", help="Only what this user did.")
@click.option("--action", metavar="NAME", help="Only this, such as create_instance.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=50, show_default=True, help="The newest N.")
@EVERYWHERE
@remote()
def audit(hub: Remote, everywhere: bool, **filters: Any) -> None:
    """Print the audit log, newest first."""
    events = hub.client.list_all(*(() if everywhere else hub.workspace), "audit", **filters)
    hub.table(events, {key: key for key in ("at", "actor", "action", "workspace", "target", "outcome", "detail")})
