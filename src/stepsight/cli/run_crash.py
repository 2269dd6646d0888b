"""What `run` tells of a job that crashed, without the secrets that its command or its exception may hold."""

import re
import shlex
import socket
import time
from collections.abc import Sequence

from stepsight.alerts.redaction import HIDDEN, without_channels
from stepsight.capture.run.launcher import JobOutcome
from stepsight.model.units import counted
from stepsight.report.html_crash import Crash
from stepsight.runs.parsing.settings import is_secret


def describe_crash(
    outcome: JobOutcome, ending: str, command: Sequence[str], steps: int, urls: Sequence[str]
) -> tuple[Crash, str]:
    """Gives the page's section, and the alert's evidence."""
    when = f"after {counted(steps, 'step')}" if steps else "before a step was recorded"
    own = next((one for one in outcome.uncaught if one.is_of_script), None)
    crash = Crash(
        title="The job was killed" if outcome.status < 0 else "The job crashed",
        ending=f"{ending} {when}.",
        facts={
            "Command": shlex.join(without_channels(word, urls) for word in _without_keys(command)),
            "Host": socket.gethostname(),
            "Job": outcome.job,
            "Ended": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        },
        traceback=without_channels(own.traceback, urls) if own else None,
        other_tracebacks=[without_channels(one.traceback, urls) for one in outcome.uncaught if one is not own],
    )
    return crash, f"{crash.ending} {without_channels(own.summary, urls)}" if own else crash.ending


def _without_keys(command: Sequence[str]) -> list[str]:
    """Hides the values of options such as `--hub-token`, and the passwords in URLs."""
    words = []
    for before, word in zip(["", *command], command, strict=False):
        name, equals, value = word.partition("=")
        if equals and is_secret(name.replace("-", "_"), value):
            word = f"{name}={HIDDEN}"
        elif before.startswith("-") and "=" not in before and is_secret(before.replace("-", "_"), word):
            word = HIDDEN
        words.append(re.sub(r"(://[^/:]*:)[^/]+@", rf"\1{HIDDEN}@", word))
    return words
