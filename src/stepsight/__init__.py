"""Stepsight says why a training run is slow, and what to change.

The names in `__all__` are the public interface; docs/reference.md describes them. Every other module is private.
They load on first use, so that `import stepsight` costs nothing and imports no framework.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from stepsight.capture.api.profiler import Profiler, profile
    from stepsight.capture.gradients.log_gradients import log_gradients
    from stepsight.model.errors import StepsightError
    from stepsight.model.finding import Finding
    from stepsight.report.diagnosis import diagnose
    from stepsight.runs.reading import read

__all__ = ["Finding", "Profiler", "StepsightError", "diagnose", "log_gradients", "profile", "read"]

_HOMES = {
    "Finding": "model.finding",
    "StepsightError": "model.errors",
    "Profiler": "capture.api.profiler",
    "profile": "capture.api.profiler",
    "log_gradients": "capture.gradients.log_gradients",
    "diagnose": "report.diagnosis",
    "read": "runs.reading",
    "load_ipython_extension": "board.notebook",
}
_SUBMODULES = ("data", "keras")


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
