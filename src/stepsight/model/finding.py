"""One thing that is wrong with a run, with the evidence and what to change."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """`rule` is stable between releases; the prose is not."""

    rule: str
    severity: Severity
    evidence: str
    advice: str
    run: str | None = None
    capture: str | None = None
    host: str | None = None
    tag: str | None = None
    step_range: tuple[int, int] | None = None
    source: str | None = None
    """The user's code, as `file:line`."""
    max_saving_ms: float | None = None
    """The most that following the advice could take off the mean step."""
    job: str | None = None
    """The whole run that it is about."""
    max_saving_s: float | None = None
    """The same saving over that whole run."""
