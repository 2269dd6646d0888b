"""`stepsight diagnose`."""

import sys
from dataclasses import replace

import click

from stepsight.cli import terminal
from stepsight.model.finding import PROFILE_RULES, SEVERITIES


def _known_rules(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> set[str]:
    rules = {rule.strip() for value in values for rule in value.split(",")}
    if unknown := sorted(rules - set(PROFILE_RULES)):
        raise click.BadParameter(f"there is no rule {unknown[0]!r}. The rules are {', '.join(PROFILE_RULES)}.")
    return rules


@click.command("diagnose")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--fail-on", type=click.Choice(SEVERITIES[1:]), help="Exit with 1 on a finding this severe or worse.")
@click.option("--ignore", metavar="RULE", multiple=True, callback=_known_rules, help="Leave out a rule. Repeatable.")
def command(path: str, as_json: bool, fail_on: str | None, ignore: set[str]) -> None:
    """Say why a profiled run is slow.

    PATH is a log folder at any depth, a capture, or one *.xplane.pb or PyTorch trace file.
    """
    from stepsight.report.captures import open_source
    from stepsight.report.diagnosis import nothing_readable, report_on

    with terminal.reading_progress() as progress:
        report = report_on(open_source(path), progress)
    report = replace(
        report,
        findings=[finding for finding in report.findings if finding.rule not in ignore],
        skipped_rules=[skipped for skipped in report.skipped_rules if skipped.rule not in ignore],
    )
    if as_json and (report.profiles or report.problems):
        terminal.print_json(report)
    if not report.profiles:
        raise nothing_readable(path, report.problems)
    if not as_json:
        from stepsight.cli.show_report import show_report

        show_report(report, terminal.console())
    terminal.warn_of(report.problems)
    failing = SEVERITIES[SEVERITIES.index(fail_on) :] if fail_on else ()
    if any(finding.severity in failing for finding in report.findings):
        sys.exit(1)
