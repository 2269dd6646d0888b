"""Errors that the user can fix. The command line prints them without a traceback."""

from importlib import import_module
from types import ModuleType


class StepsightError(Exception):
    """Bad input or wrong usage. The message names the cause."""


def import_extra(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise StepsightError(
            f"{needed_for} needs {error.name}, which is not installed. "
            f"Install Stepsight's `{extra}` extra: pip install '.[{extra}]' in a clone, "
            f"or pip install 'stepsight[{extra}] @ URL' with the git or file URL that you installed from."
        ) from None


def import_framework(module: str, *, needed_for: str) -> ModuleType:
    """Import a framework, or say how to install it. No extra includes one: the right build depends on the machine."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise StepsightError(
            f"{needed_for} needs {module}, which is not installed. Install the build for your machine, "
            f"for example with: pip install {module}"
        ) from None
