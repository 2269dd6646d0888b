"""One run at one moment: the event files of a folder, taken together."""

import re
from collections.abc import Iterable
from functools import cached_property

from stepsight.model.series import Series
from stepsight.runs.attempts import Attempts, find_restarts, join
from stepsight.runs.tracks import SCALARS, STEP, VALUE, WALL_TIME, About, FileContent, Key, Notice, Rows, floats
from stepsight.storage.store import Store

MOST_NOTICES = 50


class Run:
    """Immutable. When its files change, the catalog gets a new one."""

    def __init__(self, name: str, store: Store, files: Iterable[FileContent], *, has_embeddings: bool = False) -> None:
        self.name, self.store, self.has_embeddings = name, store, has_embeddings
        # TensorFlow stamps a new file in whole seconds, so ties are common.
        self.files = sorted(
            files, key=lambda file: (file.first_wall_time, file.first_data_wall_time, natural_order(file.path))
        )
        self.keys: dict[Key, About] = {}
        for file in self.files:
            for key, track in file.tracks.items():
                self.keys.setdefault(key, track.about)

    @property
    def started(self) -> float:
        """Infinite while the run is empty."""
        return self.files[0].first_wall_time if self.files else float("inf")

    @property
    def last_written(self) -> float:
        return max((file.last_wall_time for file in self.files), default=float("-inf"))

    @cached_property
    def last_step(self) -> int | None:
        """The highest of any scalar, in the current attempt."""
        if self._restart_notices:
            ends = [step for tag in self.tags(SCALARS) for step in self.series(tag).steps[-1:].tolist()]
        else:
            ends = [track.top_step for file in self.files for key, track in file.tracks.items() if key.kind == SCALARS]
        return max(ends, default=None)

    def tags(self, kind: str) -> dict[str, About]:
        return {key.tag: about for key, about in self.keys.items() if key.kind == kind}

    def attempts(self, key: Key) -> Attempts:
        return join(self.files, key)

    def series(self, tag: str) -> Series:
        """The arrays may share memory with the loader: do not write to them."""
        current, superseded = self.attempts(Key(SCALARS, tag))
        return _series(current, tuple(_series(rows, ()) for rows in superseded))

    @cached_property
    def notices(self) -> list[Notice]:
        notices = [notice for file in self.files for notice in file.notices] + self._restart_notices
        if len(notices) <= MOST_NOTICES:
            return notices
        return [*notices[:MOST_NOTICES], Notice("info", f"And {len(notices) - MOST_NOTICES:,} more.")]

    @cached_property
    def _restart_notices(self) -> list[Notice]:
        if len(self.files) == 1 and not self.files[0].markers:
            return []
        marked, unmarked = set(), dict[int, int]()
        for key in self.keys:
            for restart in find_restarts(self.files, key):
                if restart.marked:
                    marked.add((restart.file_number, restart.step))
                else:
                    # Tags count steps differently (epochs, batches), so one restart has several steps.
                    unmarked[restart.file_number] = min(restart.step, unmarked.get(restart.file_number, restart.step))
        for number, _ in marked:
            unmarked.pop(number, None)
        return [
            Notice("restart", f"Restarted at step {step:,}. The points that this replaced are drawn faded.")
            for _, step in sorted(marked | unmarked.items())
        ]


def natural_order(name: str) -> list[tuple[str, int, str]]:
    """A sort key that puts `run9` before `run10`, and keeps `lr0.01` apart from `lr0.001`."""
    return [(text, len(digits), digits) for text, digits in re.findall(r"(\D*(?:(?<=\.)0+(?=\d))?)0*(\d*)", name)]


def _series(rows: Rows, superseded: tuple[Series, ...]) -> Series:
    return Series(
        steps=rows[STEP], values=floats(rows[VALUE]), wall_times=floats(rows[WALL_TIME]), superseded=superseded
    )
