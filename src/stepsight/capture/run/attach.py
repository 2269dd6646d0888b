"""Runs as each Python process of a job starts. The rest of Stepsight is imported only along with a framework."""

import functools
import os
import sys
from importlib import import_module
from types import ModuleType

from stepsight.capture.frameworks import adapters
from stepsight.capture.run import uncaught
from stepsight.capture.steps import connection
from stepsight.patching.guard import Guard, attempt

MONITOR_VARIABLE = "STEPSIGHT_MONITOR"
PLUGIN_VARIABLE = "STEPSIGHT_RUN_PLUGIN"
"""Names modules that have an `attach` of their own, from packages that build on this one, with spaces between."""


def attach() -> None:
    guard = Guard(lambda error: print(f"stepsight: Could not capture: {error!r}", file=sys.stderr))
    guard.at_exit(functools.partial(attempt, uncaught.note_at_exit))
    if address := os.environ.get(MONITOR_VARIABLE):
        connection.introduce(address)
        guard.in_forked_child(functools.partial(connection.introduce, address))
    for framework in adapters.frameworks():
        guard.when_imported(framework, _framework_imported)
    for plugin in os.environ.get(PLUGIN_VARIABLE, "").split():
        import_module(plugin).attach()


def _framework_imported(framework: ModuleType) -> None:
    from stepsight.capture.run import process

    process.framework_imported(framework)
