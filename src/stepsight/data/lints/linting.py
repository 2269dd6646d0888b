"""`lint`: mistakes that make a pipeline slow, or make it yield other data than its author thinks."""

from __future__ import annotations

from typing import Literal

import tensorflow as tf

from stepsight.data.lints.context import Subject
from stepsight.data.lints.rules import caches, randomness, serial, shuffles, zips
from stepsight.data.support.arguments import check_dataset
from stepsight.model.errors import StepsightError
from stepsight.model.finding import SEVERITIES, Finding
from stepsight.tfgraph import reading

_RULES = (*caches.RULES, *shuffles.RULES, *zips.RULES, *randomness.RULES, *serial.RULES)


def lint(dataset: tf.data.Dataset, *, role: Literal["train", "validation"] = "train") -> list[Finding]:
    """Findings, the gravest first. The dataset is not read, and no Python is called unless it is declared pure."""
    check_dataset(dataset, "lint")
    if role not in ("train", "validation"):
        raise StepsightError(f'`role` must be "train" or "validation", not {role!r}')
    if obstacle := reading.obstacle_to_reading(dataset):
        raise StepsightError(f"cannot lint this dataset: {obstacle}")
    subject = Subject(reading.read(dataset), role)
    findings = dict.fromkeys(found for rule in _RULES for found in rule(subject))
    return sorted(findings, key=lambda found: -SEVERITIES.index(found.severity))
