"""Groups runs into trials: the rows of the runs table.

A *trial* is one training, which writers often spread over several runs:

    Keras                      job (hyperparameters), job/train, job/validation
    PyTorch's add_hparams      job (curves), job/1767225600.25 (hyperparameters and final metrics)
    PyTorch's add_scalars      job, job/loss_train, job/loss_test (job/loss/train with tensorboardX)

Each run of a trial has a *part*, such as `validation`. The run in the trial's own folder has the part "".
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise

from stepsight.runs.plugins.hparams import RunHparams, agree, hparams_of
from stepsight.runs.points import SCALARS, HparamValue, TagKey
from stepsight.runs.run import Run, natural_order

TRAINING_PARTS = {"train", "training"}
SPLITS = {*TRAINING_PARTS, "validation", "val", "valid", "eval", "evaluation", "test"}
HPARAMS_PART = "hparams"


@dataclass
class Trial:
    name: str
    members: list[tuple[str, Run]] = field(default_factory=list)
    """Each part with its run: the trial's own folder first, then by start time."""
    hparams: dict[str, HparamValue] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @cached_property
    def metrics(self) -> dict[str, list[tuple[Run, str]]]:
        """For each column name in the table, the runs and tags that hold its values, the latest last."""
        found: dict[str, list[tuple[Run, str]]] = {}
        parts: dict[str, str] = {}
        for part, run in self.members:
            for tag in run.tags(SCALARS):
                name = tag if part in ("", HPARAMS_PART) else f"{part}/{tag}" if part.lower() in SPLITS else part
                if parts.setdefault(name, part) != part:
                    name = f"{name} ({part})"
                found.setdefault(name, []).append((run, tag))
        return found

    @property
    def last_step(self) -> int | None:
        return max((run.last_step for _, run in self.members if run.last_step is not None), default=None)

    @property
    def duration(self) -> float | None:
        """Seconds from the first event to the last, pauses between restarts included."""
        runs = [run for _, run in self.members]
        seconds = max(run.last_written for run in runs) - min(run.started for run in runs)
        return seconds if math.isfinite(seconds) and seconds >= 0 else None


def group_into_trials(runs: Iterable[Run]) -> list[Trial]:
    """Returns the trials sorted by name."""
    by_name = {run.name: run for run in runs}
    logged = hparams_of(by_name.values())
    sessions = {name: found for name, found in logged.items() if found.session is not None}
    children: dict[str, list[Run]] = defaultdict(list)
    for run in by_name.values():
        if run.name != ".":
            children[_parent(run.name)].append(run)
    trial_and_part = {
        run.name: (folder, part)
        for folder, inside in children.items()
        for run, part in _parts(by_name.get(folder), inside, sessions)
    }
    trial_and_part |= dict(_nested_parts(by_name))
    # A folder that has parts of its own is a trial, whatever it is called.
    folders = {folder for folder, _ in trial_and_part.values()}
    trials: dict[str, Trial] = {}
    for run in sorted(by_name.values(), key=lambda run: (run.name not in folders, run.started, run.name)):
        name, part = (run.name, "") if run.name in folders else trial_and_part.get(run.name, (run.name, ""))
        trial = trials.setdefault(name, Trial(name))
        trial.members.append((part, run))
        if found := logged.get(run.name):
            trial.hparams |= found.values
            trial.problems += [f"{run.name}: {found.problem}"] if found.problem else []
    for trial in trials.values():
        # As in TensorBoard, runs below a session inherit its values, for example the folds of a cross-validation.
        if not trial.hparams and (above := next((name for name in ancestors(trial.name) if name in sessions), None)):
            trial.hparams = sessions[above].values
    parent_folders = {folder for name in trials for folder in ancestors(name)}
    kept = [
        trial
        for trial in trials.values()
        if trial.name not in parent_folders or trial.hparams or trial.problems or trial.metrics
    ]
    return sorted(kept, key=lambda trial: natural_order(trial.name))


def ancestors(name: str) -> Iterator[str]:
    """The nearest first."""
    while name != ".":
        yield (name := _parent(name))


def _parent(name: str) -> str:
    return name.rpartition("/")[0] or "."


def _parts(parent: Run | None, inside: list[Run], sessions: Mapping[str, RunHparams]) -> Iterator[tuple[Run, str]]:
    """Which of a folder's runs are parts of one trial."""

    def all_agree(runs: list[Run]) -> bool:
        values = [sessions[run.name].values for run in runs if run.name in sessions]
        return all(agree(*pair) for pair in combinations(values, 2))

    own = [parent] if parent else []
    has_session = parent is not None and parent.name in sessions
    splits = [run for run in inside if _leaf(run).lower() in SPLITS]
    if (has_session or any(_leaf(run).lower() in TRAINING_PARTS for run in splits)) and all_agree(own + splits):
        yield from ((run, _leaf(run)) for run in splits)
    else:
        splits = []
    if parent is None:
        return
    yield from ((run, _leaf(run)) for run in inside if run.name not in sessions and _is_from_add_scalars(run))
    others = [run for run in inside if run.name in sessions and run not in splits]
    if not others or not all(_is_from_add_hparams(run, sessions[run.name]) for run in others):
        return
    calls = _calls_of_latest_training(parent, sorted(others, key=lambda run: run.started), sessions)
    if calls and all_agree([parent, *splits, calls[0]]):
        yield from ((run, HPARAMS_PART) for run in calls)


def _calls_of_latest_training(parent: Run, calls: list[Run], sessions: Mapping[str, RunHparams]) -> list[Run]:
    """The calls of `add_hparams` that describe the parent's curves.

    Calls with equal values come from a script that calls it every epoch. Values may change once per resume; more
    changes than that mean a sweep through one writer. A training that started over in the folder replaced the earlier
    curves, so earlier calls do not count.
    """

    def changes(runs: list[Run]) -> int:
        settings = pairwise(sessions[run.name].values for run in runs)
        return sum(not (before.keys() == after.keys() and agree(before, after)) for before, after in settings)

    if len(calls) > 1 and not parent.tags(SCALARS):
        return []
    if not changes(calls):
        return calls
    first = max((resume.segment.file_number for resume in parent.history.resumes if resume.starts_over), default=0)
    calls = [run for run in calls if not first or run.started >= parent.files[first].first_wall_time]
    # The latest attempt may not have logged a point yet.
    resumes = sum(
        any(key.kind == SCALARS and points.size > 1 for key, points in segment.tags.items())
        for segment in parent.history.segments[:-1]
        if segment.file_number >= first
    )
    return calls if changes(calls) <= resumes else []


def _nested_parts(runs: Mapping[str, Run]) -> Iterator[tuple[str, tuple[str, str]]]:
    """tensorboardX's add_scalars writes TAG to FOLDER/TAG/KEY."""
    for name, run in runs.items():
        if len(run.keys) == 1 and (tag := next(iter(run.tags(SCALARS)), None)) and _parent(name) not in runs:
            part = f"{tag}/{_leaf(run)}"
            folder = "." if name == part else name.removesuffix(f"/{part}")
            if folder != name and folder in runs:
                yield name, (folder, part)


def _leaf(run: Run) -> str:
    return run.name.rpartition("/")[2]


def _is_from_add_scalars(run: Run) -> bool:
    if len(run.keys) != 1:
        return False
    [(kind, tag)] = run.keys
    return kind == SCALARS and _leaf(run).startswith(f"{tag.replace('/', '_')}_")


def _is_from_add_hparams(run: Run, logged: RunHparams) -> bool:
    """Each call writes a file with a whole experiment, and one point of each metric that it declares."""
    if not logged.experiments or not (logged.session and logged.session.has_ended):
        return False
    tags = (metric.name.tag for experiment in logged.experiments for metric in experiment.metrics)
    declared = {TagKey(SCALARS, tag.decode(errors="backslashreplace")) for tag in tags}
    return all(
        key in declared and points.size == 1
        for file in run.files
        for key, points in file.tags.items()
        if key.kind == SCALARS
    )
