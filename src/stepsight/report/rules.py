"""The rules of all families, for the code that lists or displays them."""

from collections.abc import Iterable, Iterator
from typing import Any

from stepsight.bottlenecks.profile_rule import ProfileRule
from stepsight.model.rule import Rule, discover_rules

FAMILIES = ("stepsight.bottlenecks.rules", "stepsight.health.rules", "stepsight.whole_run.rules")


def all_rules() -> Iterator[Rule[Any]]:
    """Imports a family only on reaching it, so looking up a profile rule does not load the health rules."""
    for package in FAMILIES:
        yield from discover_rules(package, Rule)


def rule_named(rule_id: str) -> Rule[Any]:
    for rule in all_rules():
        if rule.id == rule_id:
            return rule
    raise KeyError(rule_id)


def describe_rules(rule_ids: Iterable[str]) -> dict[str, dict[str, object]]:
    """What the dashboard needs to display these rules' findings. web/src/shared/rules.ts has the matching types."""
    return {rule_id: _describe(rule_named(rule_id)) for rule_id in dict.fromkeys(rule_ids)}


def _describe(rule: Rule[Any]) -> dict[str, object]:
    described: dict[str, object] = {"title": rule.title, "part": rule.part}
    if isinstance(rule, ProfileRule):
        described |= {"timeline": rule.timeline, "warnIfSkipped": rule.warn_if_skipped}
    return described
