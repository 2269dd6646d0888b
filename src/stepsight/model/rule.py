"""How rules are declared, discovered and run.

A family of rules is a package. Each of its modules declares one rule, as `RULE`, so adding a module adds the rule to
the report, the terminal, the dashboard and `--ignore`. A family subclasses `Rule` to fix the type of its subject and
to add fields of its own.
"""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from stepsight.model.finding import Finding

Subject = TypeVar("Subject")
Kind = TypeVar("Kind", bound="Rule[Any]")


@dataclass(frozen=True, kw_only=True)
class Rule(Generic[Subject]):
    """`Subject` is what the rule looks at, such as one capture or one training run."""

    id: str
    """Users see it in findings and pass it to `--ignore`, so it must not change between releases."""
    title: str
    """The problem in a few words."""
    part: str | None
    """What the rule is about, in its family's terms: a part of the step, say. None if there is no single part."""
    check: Callable[[Subject], Iterable[Finding]]
    needs: Callable[[Subject], str | None] = lambda _subject: None
    """Returns None if the subject has the data that `check` needs. Otherwise, says what to log or capture."""
    runs_on_partial_data: bool = False
    """Run `check` even when data is missing. The rule is still listed under "Not checked"."""
    order: int = 1000
    """Breaks ties between findings that matter equally: lower comes first. Put a cause before its symptoms."""


class RuleResults(NamedTuple):
    findings: list[Finding]
    missing_data: dict[str, str]
    """The reason from `needs`, by rule id."""


def run_rules(rules: Iterable[Rule[Subject]], subject: Subject) -> RuleResults:
    results = RuleResults([], {})
    for rule in rules:
        if reason := rule.needs(subject):
            results.missing_data[rule.id] = reason
        if not reason or rule.runs_on_partial_data:
            results.findings.extend(rule.check(subject))
    return results


def discover_rules(package: str, kind: type[Kind]) -> list[Kind]:
    """The rules of this class that the package's modules declare, sorted by `order` and then by id."""
    return [rule for rule in _declared_in(package) if isinstance(rule, kind)]


@cache
def _declared_in(package: str) -> list[Rule[Any]]:
    rules: dict[str, Rule[Any]] = {}
    for found in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        rule = getattr(import_module(found.name), "RULE", None)
        # Skipping the module would hide a misspelt declaration, and the rule would silently never run.
        if not isinstance(rule, Rule):
            raise TypeError(f"{found.name} declares no RULE. Keep helper modules outside {package}.")
        if rules.setdefault(rule.id, rule) is not rule:
            raise ValueError(f"{found.name} declares the rule {rule.id!r}, and so does another module.")
    return sorted(rules.values(), key=lambda rule: (rule.order, rule.id))
