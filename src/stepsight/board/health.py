"""Health findings for the pages. A training is examined again only when one of its runs has changed."""

import threading
import time
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from stepsight.board.routing import RouteGroup
from stepsight.board.state import Board
from stepsight.model.finding import Finding
from stepsight.model.report import Problem
from stepsight.runs.run import Run, natural_order

if TYPE_CHECKING:
    from stepsight.health.examination import Examination

routes = RouteGroup()


class Query(msgspec.Struct):
    roles: str = ""
    """As in `loss=objective, ignore=aux/*`."""


class Skipped(msgspec.Struct):
    rule: str
    reason: str
    runs: list[str]


class Health(msgspec.Struct):
    findings: list[Finding]
    skipped: list[Skipped]
    unjudged: list[str]
    problems: list[str]


class _Examined(NamedTuple):
    versions: list[int]
    overrides: dict[str, str]
    examination: "Examination"
    problems: list[Problem]
    patience_s: float | None


class Examiner:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._lock = threading.Lock()
        self._known: dict[tuple[str, ...], _Examined] = {}
        self._began = time.time()

    def health(self, overrides: dict[str, str]) -> Health:
        from stepsight.health.rules import stalled
        from stepsight.health.training import trainings_among

        with self._lock:
            listed = self._board.catalog.snapshot.runs
            health, known = Health([], [], [], []), {}
            skipped: dict[tuple[str, str], list[str]] = defaultdict(list)
            for group in map(tuple, trainings_among(sorted(listed, key=natural_order))):
                runs, versions = [listed[name].run for name in group], [listed[name].version for name in group]
                examined = self._known.get(group)
                if not examined or (examined.versions, examined.overrides) != (versions, overrides):
                    examined = _examine(runs, versions, overrides)
                known[group] = examined
                health.findings += examined.examination.findings
                health.findings += stalled.check(group[0], self._quiet_s(runs, examined), examined.patience_s)
                health.unjudged += [] if examined.examination.judged else group
                health.problems += [problem.message for problem in examined.problems]
                for one in examined.examination.skipped_rules:
                    skipped[one.rule, one.reason].append(one.run)
            self._known = known
        health.skipped = [Skipped(rule, reason, names) for (rule, reason), names in skipped.items()]
        return health

    def _quiet_s(self, runs: list[Run], examined: _Examined) -> float:
        """0 for a run that was already quiet when somebody first looked: most of those have simply finished."""
        written = max(run.last_written for run in runs)
        was_live = written > self._began - (examined.patience_s or 0)
        return time.time() - written if was_live and self._board.settings.reload_interval != 0 else 0


def _examine(runs: list[Run], versions: list[int], overrides: dict[str, str]) -> _Examined:
    from stepsight.health.examination import examine
    from stepsight.health.rules.stalled import patience_s
    from stepsight.report.health import logged

    problems: list[Problem] = []
    group = [logged(run, problems) for run in runs]
    return _Examined(versions, overrides, examine(group, overrides), problems, patience_s(group))


@routes.get("/_api/health")
def health(board: Board, query: Query) -> Health:
    from stepsight.health.names import parsed_overrides

    pairs = [pair.strip() for pair in query.roles.split(",") if pair.strip()]
    return board.service(Examiner).health(parsed_overrides(pairs))
