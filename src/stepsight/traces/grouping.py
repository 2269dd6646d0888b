"""Which profile files were captured together, as the hosts or ranks of one job."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from stepsight.storage.store import Entry
from stepsight.traces.detection import base_name, host_of
from stepsight.traces.trace_format import Peek, TraceFormat

# How far apart the files of one capture may begin. Declared ranks belong together even if their clocks disagree.
RANKS_APART_S = 600.0
ON_ONE_CLOCK_S = 60.0
WORKERS_APART_S = 1.0
# A file is tried with this many of those that began next.
NEIGHBOURS = 16
RANK_IN_NAME = re.compile(r"(?i)rank[-_]?(\d{1,9})")
STAMP = re.compile(r"\.(\d{10})\d*(?=\.)")


@dataclass(frozen=True)
class ProfileFile:
    trace: Entry
    notes: Entry | None


@dataclass(eq=False)
class Candidate:
    file: ProfileFile
    format: TraceFormat
    folder: str
    session: str | None
    peek: Peek

    @property
    def identity(self) -> object:
        return self.peek.worker if self.peek.rank is None else self.peek.rank

    @property
    def began(self) -> float:
        """A damaged file may not say, yet must take its turn as the newest."""
        return self.peek.began or self.stamp or self.file.trace.modified

    @cached_property
    def stamp(self) -> float | None:
        """When it was written, by its name. That survives copying, and whatever befalls its content."""
        found = STAMP.search(base_name(self.file.trace.path))
        return float(found[1]) if found else None

    @cached_property
    def writer(self) -> str:
        """Its path, without what changes from one capture of a process to the next."""
        return STAMP.sub("", self.file.trace.path)

    @cached_property
    def job(self) -> str:
        """Its path, without the rank either."""
        return RANK_IN_NAME.sub("rank", self.writer)

    @cached_property
    def shape(self) -> str:
        return re.sub(r"\d+", "0", self.writer).removesuffix(".gz")


class Group:
    def __init__(self, members: Iterable[Candidate]) -> None:
        self.members: list[Candidate] = []
        self.identities: set[object] = set()
        self.machines: dict[str, float] = {}
        """When each began, by its own clock."""
        self.world_size: int | None = None
        self.add(members)

    def add(self, members: Iterable[Candidate]) -> None:
        for one in members:
            self.members.append(one)
            self.identities.add(one.identity)
            self.world_size = self.world_size or one.peek.world_size
            if one.peek.machine and one.peek.began:
                self.machines.setdefault(one.peek.machine, one.peek.began)

    @property
    def first(self) -> Candidate:
        return self.members[0]

    @property
    def began(self) -> float:
        return self.first.began

    def has_room_for(self, other: "Group") -> bool:
        sizes = {self.world_size, other.world_size} - {None}
        fits = len(sizes) < 2 and all(len(self.members) + len(other.members) <= (size or 0) for size in sizes)
        return fits and self.identities.isdisjoint(other.identities)


def grouped(candidates: list[Candidate]) -> list[Group]:
    """Oldest first. The surest evidence is used first, so that weaker evidence only has what is left to decide."""
    certain: defaultdict[object, list[Candidate]] = defaultdict(list)
    for one in sorted(candidates, key=lambda one: one.peek.began is None):
        certain[(one.folder, one.session) if one.session and one.format.has_session_folders else one.file].append(one)
    groups: list[Group] = []
    blank: list[Group] = []
    for group in map(Group, certain.values()):
        (blank if _is_blank(group.first) else groups).append(group)
    groups = _by_cycle(groups)
    # Jobs that were started together differ only in their files' names.
    groups = _merged(groups, lambda one: one.job, ON_ONE_CLOCK_S)
    groups = _merged(groups, lambda one: one.folder, RANKS_APART_S)
    # Ranks may each have a folder of their own, but a whole job in one folder must not be mixed with another.
    groups = _merged(groups, lambda one: one if one.peek.rank is None else posixpath.dirname(one.folder), RANKS_APART_S)
    return sorted([*groups, *_left_after_placing(blank, groups)], key=lambda group: group.began)


def _is_blank(one: Candidate) -> bool:
    """Whether its content gives no time to place it by. Old xplane files have none, though they are sound."""
    if one.format.has_session_folders:
        return bool(one.session) and one.file.trace.size == 0
    return one.peek.began is None or not one.peek.is_trace


def _partition(groups: Iterable[Group], key: Callable[[Candidate], Hashable]) -> list[list[Group]]:
    parts: defaultdict[Hashable, list[Group]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: group.began):
        parts[key(group.first)].append(group)
    return list(parts.values())


def _by_cycle(groups: list[Group]) -> list[Group]:
    """Where the same processes captured again and again, their order says more than clocks that may disagree."""
    result = []
    for part in _partition(groups, lambda one: (one.folder, one.peek.world_size)):
        series = _partition(part, lambda one: one.writer)
        ranks = {some[0].first.peek.rank for some in series} - {None}
        is_regular = len(ranks) == len(series) and len(series[0]) > 1 and len({len(some) for some in series}) == 1
        cycles = list(zip(*series, strict=True)) if is_regular else []
        if cycles and all(_belong_together(first, other, RANKS_APART_S) for first, *rest in cycles for other in rest):
            result += [Group(one for group in cycle for one in group.members) for cycle in cycles]
        else:
            result += part
    return result


def _merged(groups: list[Group], key: Callable[[Candidate], Hashable], most_apart_s: float) -> list[Group]:
    """Among those with the same key, the nearest in time are joined first."""
    result = []
    for part in _partition(groups, key):
        joined_to = list(range(len(part)))
        pairs = [
            (part[late].began - part[early].began, early, late)
            for early in range(len(part))
            for late in range(early + 1, min(early + 1 + NEIGHBOURS, len(part)))
            if part[late].began - part[early].began < RANKS_APART_S or part[early].first.peek.began is None
        ]
        for _, *places in sorted(pairs):
            early, late = sorted(_leader(joined_to, place) for place in places)
            if early != late and _belong_together(part[early], part[late], most_apart_s):
                part[early].add(part[late].members)
                joined_to[late] = early
        result += [group for place, group in enumerate(part) if joined_to[place] == place]
    return result


def _leader(joined_to: list[int], place: int) -> int:
    while joined_to[place] != place:
        place = joined_to[place]
    return place


def _belong_together(earlier: Group, later: Group, most_apart_s: float) -> bool:
    first, second = earlier.first, later.first
    early, late = first.peek, second.peek
    if first.format is not second.format or not earlier.has_room_for(later):
        return False
    if early.began is None or late.began is None:
        return not first.session and not second.session
    if early.rank is None or late.rank is None:
        return late.began < (early.ended or early.began + WORKERS_APART_S)
    shared = earlier.machines.keys() & later.machines.keys()
    if any(abs(earlier.machines[machine] - later.machines[machine]) >= ON_ONE_CLOCK_S for machine in shared):
        return False
    return late.began - early.began < most_apart_s


def _left_after_placing(blank: list[Group], groups: list[Group]) -> list[Group]:
    """A rank that was killed, or whose disk was full, leaves an empty file. It joins the capture that lacks it."""
    nearby: defaultdict[str, list[Group]] = defaultdict(list)
    for group in groups:
        for key in {key for one in group.members for key in (one.folder, one.shape)}:
            nearby[key].append(group)
    left = []
    for lost in blank:
        # Other JSON is none of our business, unless it is named as a trace, or like the files that it would join.
        is_ours = lost.first.peek.is_trace or "trace" in base_name(lost.first.file.trace.path)
        options = dict.fromkeys(nearby[lost.first.shape] + (nearby[lost.first.folder] if is_ours else []))
        fitting = [(apart, group) for group in options if (apart := _distance(lost, group)) is not None]
        if fitting:
            min(fitting, key=lambda option: option[0])[1].add(lost.members)
        elif is_ours:
            left.append(lost)
    return left


def _distance(lost: Group, group: Group) -> float | None:
    """Seconds between their writing, or None if the file cannot be one of the group's."""
    one, members = lost.first, group.members
    if one.format is not group.first.format or not group.has_room_for(lost):
        return None
    if one.format.has_session_folders:
        is_known = host_of(one.file.trace.path) in {host_of(other.file.trace.path) for other in members}
        times = [_session_time(other) for other in (one, group.first)]
        apart = abs(times[0] - times[1]) if times[0] and times[1] else ON_ONE_CLOCK_S
        return apart if apart < ON_ONE_CLOCK_S and one.folder == group.first.folder and not is_known else None
    if any(other.writer == one.writer for other in members):
        return None
    is_job = group.first.peek.rank is not None
    is_alike = any(other.shape == one.shape for other in members)
    if one.stamp and (stamps := [other.stamp for other in members if other.stamp]):
        apart = min(abs(one.stamp - stamp) for stamp in stamps)
        signs = is_job + is_alike + any(other.folder == one.folder for other in members)
        return apart if apart < ON_ONE_CLOCK_S and signs > 1 else None
    apart = min(abs(one.file.trace.modified - other.file.trace.modified) for other in members)
    if one.peek.rank is not None and any(other.job == one.job for other in members):
        return apart
    # A name that differs in other numbers than the rank is weaker evidence, so it counts as further away.
    return RANKS_APART_S + apart if is_job and is_alike and apart < RANKS_APART_S else None


def _session_time(one: Candidate) -> float | None:
    try:
        return datetime.strptime((one.session or "")[:19], "%Y_%m_%d_%H_%M_%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
