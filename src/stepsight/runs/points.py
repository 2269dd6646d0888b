"""What a reader has read from one log file. It is immutable, so requests can use it while loading continues.

A tag's *kind* is the type of its data, named after TensorBoard's plugin. `Rows` is a 2-D array with a column for each
point: one row holds the steps, the next the wall times, and so on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

HparamValue = float | str | bool
Rows = NDArray[np.int64]
# Row numbers. Wall times and values are stored as the bits of doubles. Media have three rows in place of VALUE: the
# value's offset and length in the file, and the number of strings in its tensor.
STEP, WALL_TIME, VALUE = 0, 1, 2
OFFSET, LENGTH, STRINGS = 2, 3, 4

SCALARS, HISTOGRAMS, IMAGES, AUDIO, TEXT = "scalars", "histograms", "images", "audio", "text"
PR_CURVES, LAYOUTS, GRAPHS, EMBEDDINGS = "pr_curves", "custom_scalars", "graphs", "embeddings"
HPARAMS = "hparams"
GRAPH_PLUGINS = (
    "graph_def",
    "meta_graph_def",
    "graph_keras_model",
    "graph_run_metadata",
    "graph_run_metadata_graph",
)
# A full buffer grows by 1/4 to 1/10, in rotation. With one growth rate, all tags would be copied at the same moment,
# and briefly take twice the memory.
_SPARE_SHARES = cycle(range(4, 11))


class TagKey(NamedTuple):
    kind: str
    tag: str


class TagMetadata(NamedTuple):
    plugin: str
    display_name: str
    description: str


class Notice(NamedTuple):
    """Something about the logs that the user should know."""

    level: Literal["restart", "info", "warning", "error"]
    text: str


class TagPoints(NamedTuple):
    """One tag's points in one file, in the order in which they were written."""

    metadata: TagMetadata
    buffer: Rows
    """Only the first `size` columns are valid. The loader appends to the rest."""
    size: int
    ascending: bool
    top_step: int

    @property
    def rows(self) -> Rows:
        return self.buffer[:, : self.size]

    def extended(self, more: "TagPoints") -> "TagPoints":
        size, buffer = self.size + more.size, self.buffer
        if size > buffer.shape[1]:
            buffer = np.empty((len(buffer), size + size // next(_SPARE_SHARES)), np.int64)
            buffer[:, : self.size] = self.rows
        buffer[:, self.size : size] = more.rows
        ascending = self.ascending and more.ascending and int(more.buffer[STEP, 0]) >= self.top_step
        return TagPoints(self.metadata, buffer, size, ascending, max(self.top_step, more.top_step))


class Marker(NamedTuple):
    """A record in which the writer says that it resumed at `step` (PyTorch's `purge_step`)."""

    step: int
    wall_time: float
    written: Mapping[TagKey, int]
    """For each tag that had reached `step`, how many points the file held at that time."""


@dataclass(frozen=True, slots=True, eq=False)
class FileContent:
    path: str
    tags: Mapping[TagKey, TagPoints]
    markers: tuple[Marker, ...]
    first_wall_time: float
    first_data_wall_time: float
    last_wall_time: float
    notices: tuple[Notice, ...]
    hparams: Mapping[str, HparamValue] = field(default_factory=dict)
    """Event files leave theirs on disk, and `plugins/hparams.py` decodes them on first use."""


def floats(row: NDArray[np.int64]) -> NDArray[np.float64]:
    return row.view(np.float64)
