"""Where a process's time went in a range of its run: the costly lines, and the tree of a flame graph."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from stepsight.model.report import CostlyLine
from stepsight.model.run_record import PHASES, Frame, Interval, Phase, RunRecord
from stepsight.whole_run.account import Account
from stepsight.whole_run.summary import LISTED_LINES, SMALLEST_LINE_SHARE, costly_lines

# A frame below this share of the range is a sample or two at most, and under a pixel wide.
SMALLEST_FRAME_SHARE = 5e-4


@dataclass
class FlameNode:
    id: str
    """Depends only on the path from the root, so a link to it holds while the run goes on."""
    name: str
    kind: Literal["all", "phase", "user", "library"]
    phase: Phase | None = None
    detail: str = ""
    ms: float = 0
    children: list["FlameNode"] = field(default_factory=list)


@dataclass(frozen=True)
class RangeCosts:
    seconds: float
    """Of all phases, without the time that went to taking traces. Shares are of this."""
    steps: float
    lines: list[CostlyLine]
    flame: FlameNode


def range_costs(account: Account, span: tuple[float, float] | None = None, phase: Phase | None = None) -> RangeCosts:
    """`span` is in seconds from the process's start. Without one it is the training, or start-up if that is all."""
    in_startup = span is None and (phase == "startup" or not account.training)
    parts = list(_overlaps(account.record.intervals, span, in_startup))
    stacks: dict[tuple[Phase, int], float] = defaultdict(float)
    for interval, share in parts:
        # The record does not say which stacks of `host` were overhead, so each gives up the same share.
        host_share = _without_overhead(interval, "host") / (interval.phases_s.get("host") or 1)
        for own_phase, node, seconds in interval.stacks:
            if phase in (None, own_phase):
                stacks[own_phase, node] += share * seconds * (host_share if own_phase == "host" else 1)
    seconds = sum(share * max(interval.seconds - interval.overhead_s, 0) for interval, share in parts)
    # The record's own totals are exact, while each interval keeps only its costliest stacks.
    lines = (
        [one for one in costly_lines(account) if phase in (None, one.phase) and (one.phase == "startup") == in_startup]
        if span is None
        else _lines(account.record, stacks, SMALLEST_LINE_SHARE * seconds)
    )
    phases_s = {
        one: sum(share * _without_overhead(interval, one) for interval, share in parts)
        for one in ([phase] if phase else PHASES)
    }
    steps = sum(share * interval.steps for interval, share in parts)
    return RangeCosts(seconds, steps, lines[:LISTED_LINES], _flame(account.record, stacks, phases_s))


def _overlaps(
    intervals: list[Interval], span: tuple[float, float] | None, in_startup: bool
) -> Iterator[tuple[Interval, float]]:
    """Each interval that counts, with the share of it that does."""
    for interval in intervals:
        if span is None:
            if ("startup" in interval.phases_s) == in_startup:
                yield interval, 1.0
        elif (inside := min(interval.start_s + interval.seconds, span[1]) - max(interval.start_s, span[0])) > 0:
            yield interval, inside / interval.seconds


def _without_overhead(interval: Interval, phase: Phase) -> float:
    return max(interval.phases_s.get(phase, 0) - (interval.overhead_s if phase == "host" else 0), 0)


def _stack(record: RunRecord, node: int) -> list[Frame]:
    """The innermost frame first."""
    frames = []
    while node >= 0:
        node, frame = record.nodes[node]
        frames.append(record.frames[frame])
    return frames


def _lines(record: RunRecord, stacks: dict[tuple[Phase, int], float], shortest_s: float) -> list[CostlyLine]:
    totals: dict[tuple[Phase, str], float] = defaultdict(float)
    frames: dict[str, Frame] = {}
    for (phase, node), seconds in stacks.items():
        if frame := next((one for one in _stack(record, node) if one.line), None):
            totals[phase, frame.source] += seconds
            frames.setdefault(frame.source, frame)
    return [
        CostlyLine(
            source=source,
            function=frames[source].function,
            phase=phase,
            seconds=round(seconds, 3),
            text=frames[source].text,
        )
        for (phase, source), seconds in sorted(totals.items(), key=lambda item: -item[1])
        if seconds > shortest_s
    ]


def _flame(record: RunRecord, stacks: dict[tuple[Phase, int], float], phases_s: dict[Phase, float]) -> FlameNode:
    tops = {phase: FlameNode(phase, phase, "phase", phase) for phase in phases_s}
    known: dict[tuple[str, str], FlameNode] = {}
    for (phase, leaf), seconds in stacks.items():
        parent = tops[phase]
        parent.ms += 1000 * seconds
        for frame in reversed(_stack(record, leaf)):
            # Two calls on one line are two frames in the record, and one here.
            key = parent.id, f"{frame.source} {frame.function}"
            if key not in known:
                known[key] = _node(f"{zlib.crc32(' '.join(key).encode()):08x}", frame, phase)
                parent.children.append(known[key])
            parent = known[key]
            parent.ms += 1000 * seconds
    for phase, top in tops.items():
        top.ms = max(top.ms, 1000 * phases_s[phase])
    root = FlameNode("", "all", "all", ms=sum(top.ms for top in tops.values()), children=list(tops.values()))
    _prune(root, SMALLEST_FRAME_SHARE * root.ms)
    return root


def _node(node_id: str, frame: Frame, phase: Phase) -> FlameNode:
    if frame.line:
        return FlameNode(node_id, f"{frame.source}  {frame.text}".strip(), "user", phase, f"in {frame.function}")
    return FlameNode(node_id, frame.function, "library", phase, frame.file)


def _prune(node: FlameNode, shortest_ms: float) -> None:
    node.ms = round(node.ms, 3)
    node.children = sorted((child for child in node.children if child.ms > shortest_ms), key=lambda child: -child.ms)
    for child in node.children:
        _prune(child, shortest_ms)
