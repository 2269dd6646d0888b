"""`stepsight diff`."""

import math
import sys

import click

from stepsight.cli import terminal


def _percentage(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        value = None if text is None else float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{text!r} is not a percentage of 0 or more.")
    return value


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option("--json", "as_json", is_flag=True, help="Print the difference as JSON.")
@click.option(
    "--fail-slower",
    metavar="PERCENT",
    callback=_percentage,
    help="Exit with 1 if steps are this much slower, beyond the normal variation between steps.",
)
def command(before: str, after: str, as_json: bool, fail_slower: float | None) -> None:
    """Compare two runs, or two profiles."""
    from stepsight.report.difference import diff_paths

    with terminal.reading_progress() as progress:
        difference = diff_paths(before, after, progress)
    if as_json:
        terminal.print_json(difference)
    else:
        from stepsight.cli.show_difference import show_difference

        show_difference(difference, terminal.console())
    terminal.warn_of(difference.problems)
    if fail_slower is not None and difference.change_percent > fail_slower:
        if difference.step.exceeds_spread is not False:
            sys.exit(1)
        click.echo("stepsight: slower than the threshold, but within the spread between steps: not failing.", err=True)
