"""Optax: what its losses are given, and its schedules."""

from typing import Any

from stepsight.checking.checker import Checker
from stepsight.checking.jax.probabilities import probabilities_of
from stepsight.checking.jax.schedules import schedules_of


def install(checker: Checker, optax: Any) -> None:
    probabilities_of(checker).watch_optax(optax)
    schedules_of(checker).watch_optax(optax)
