"""What a rewrite notes in a stage's settings, for `assembling` to act on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from stepsight.tfgraph import building
from stepsight.tfgraph.stage import Stage

GROUPS = "fails_in_groups"
"""On a stage where a bad element would take others with it, or change their order: how many elements it handles at once."""
THREADS = "waiting_threads"
"""On a stage that now waits for several elements at once: for how many."""
SUFFIX = "ending"
"""On a stage that applies only when the result itself is iterated: the options that it sets, or None."""
_CACHE = "cache_mark"


@dataclass(frozen=True, kw_only=True)
class CacheMark:
    bytes: float
    """What it is expected to hold in memory."""
    reads_files: bool
    python_gets_names: bool
    """Whether callbacks are handed the names of files."""


@dataclass(frozen=True, kw_only=True)
class StreamMark(CacheMark):
    chunk_length: int
    """At the original's pace."""
    longest_chunk: int


@dataclass(frozen=True, kw_only=True)
class PerElementMark(CacheMark):
    maps: int
    """How many of the stages before it it stands in for."""
    folder: Path | None


def cache_after(upstream: Stage, mark: CacheMark, plain: str) -> Stage:
    """It passes its elements on until the plan is assembled."""
    return Stage(kind="StoredCache", label="cache", spec=upstream.spec, inputs=(upstream,), settings={_CACHE: mark},
                 plain=(plain,), recipe=lambda elements: building.restructure(elements, upstream.spec))  # fmt: skip


def mark_of(stage: Stage) -> CacheMark | None:
    return stage.settings.get(_CACHE)


def failing_in_groups(stage: Stage, elements: int) -> Stage:
    return replace(stage, settings={**stage.settings, GROUPS: elements})


def without_suffix(root: Stage) -> Stage:
    return without_suffix(root.input) if SUFFIX in root.settings else root
