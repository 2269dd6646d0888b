"""The section of an HTML report that says how a job crashed."""

from typing import NamedTuple

from stepsight.model.text import printable
from stepsight.report.html_parts import Markup, table, tag

LONGEST_TRACEBACK = 20_000


class Crash(NamedTuple):
    title: str
    ending: str
    facts: dict[str, str]
    traceback: str | None
    other_tracebacks: list[str]
    """Those of the processes that the script started."""


def crash_section(crash: Crash) -> Markup:
    unseen = "No Python exception was seen to end it. Its standard error may say more."
    return tag(
        "section",
        tag("h1", crash.title),
        tag("p", crash.ending, class_="problem"),
        table([], ([name, tag("code", printable(value))] for name, value in crash.facts.items()), "facts"),
        [tag("h2", "Exception"), _traceback(crash.traceback)] if crash.traceback else tag("p", unseen, class_="muted"),
        [tag("h2", "Exceptions in its other processes, earliest first")] if crash.other_tracebacks else [],
        map(_traceback, crash.other_tracebacks),
        class_="crash",
    )


def _traceback(text: str) -> Markup:
    if len(text) > LONGEST_TRACEBACK:
        text = f"{text[: LONGEST_TRACEBACK // 2]}\n…\n{text[-LONGEST_TRACEBACK // 2 :]}"
    return tag("pre", printable(text, keep_newlines=True))
