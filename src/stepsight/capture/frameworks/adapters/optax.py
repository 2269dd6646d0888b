"""Optax: applying the updates is what makes a JAX function a whole step, also if gradients are accumulated."""

from typing import Any

from stepsight.capture.frameworks.adapters.jax import reporting
from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.steps.shared_state import Signal


def install(instrumentation: Instrumentation, optax: Any) -> None:
    instrumentation.patch(optax, "apply_updates", reporting(instrumentation, Signal.UPDATE))
