"""Finds the profile files under a folder, and which of them were captured together."""

import posixpath
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from stepsight.model import notes
from stepsight.model.notes import XPLANE
from stepsight.storage.store import Entry, Store, StoreError, readable
from stepsight.traces.files import bare_name, base_name
from stepsight.traces.peeking import Peek, peek

SESSION = re.compile(r"(?:(.*)/)?plugins/profile/([^/]+)")
# How far apart the files of one capture may begin. Declared ranks belong together even if their clocks disagree.
RANKS_APART_S = 600.0
WORKERS_APART_S = 1.0


@dataclass(frozen=True)
class ProfileFile:
    trace: Entry
    notes: Entry | None


@dataclass(frozen=True)
class Capture:
    folder: str
    """Of its run, from the log folder."""
    name: str
    files: tuple[ProfileFile, ...]


@dataclass
class _Candidate:
    file: ProfileFile
    folder: str
    session: str | None
    peek: Peek

    @property
    def is_xplane(self) -> bool:
        return self.file.trace.path.endswith(XPLANE)

    @property
    def identity(self) -> object:
        return self.peek.worker if self.peek.rank is None else self.peek.rank


def _may_be_profile(name: str) -> bool:
    return name.endswith((XPLANE, ".json", ".json.gz"))


class Finder:
    """Remembers what it saw in each file, so that looking again costs only a listing."""

    def __init__(self, store: Store, outer_folder: str = "") -> None:
        """`outer_folder` is where the store lies, in case that is inside `plugins/profile`."""
        self._store = store
        self._outer = outer_folder
        self._seen: dict[ProfileFile, _Candidate] = {}

    def captures(self) -> tuple[list[Capture], list[str]]:
        """Oldest first within each run; and what could not be looked at."""
        listing = self._store.list(_may_be_profile)
        entries = {entry.path: entry for entry in listing.entries if f"/{notes.STAGING_PREFIX}" not in f"/{entry.path}"}
        xplane_folders = {entry.folder for entry in entries.values() if entry.path.endswith(XPLANE)}
        seen, problems = {}, list(listing.problems)
        for path, entry in sorted(entries.items()):
            # JAX writes each capture a second time as JSON.
            is_copy = entry.folder in xplane_folders and re.search(r"(?<!\.pt)\.trace\.json\.gz$", path)
            if path.endswith(notes.SUFFIX) or is_copy:
                continue
            file = ProfileFile(entry, entries.get(path + notes.SUFFIX))
            try:
                seen[file] = self._seen.get(file) or self._candidate(file)
            except FileNotFoundError:
                continue
            except StoreError as error:
                problems.append(str(error))
        self._seen = seen
        # Other JSON is none of our business, unless it is named as a trace.
        found = [one for one in seen.values() if one.peek.is_trace or "trace" in base_name(one.file.trace.path)]
        return _named(_grouped(found)), problems

    def single(self, file: ProfileFile) -> Capture:
        return _named([[self._candidate(file)]])[0]

    def _candidate(self, file: ProfileFile) -> _Candidate:
        folder, session = file.trace.folder, None
        if match := SESSION.fullmatch(folder):
            folder, session = match[1] or "", match[2]
        elif match := SESSION.fullmatch(f"{self._outer}/{folder}".rstrip("/")):
            folder, session = "", match[2]
        return _Candidate(file, folder, session, peek(self._store, file.trace))


def _grouped(candidates: list[_Candidate]) -> list[list[_Candidate]]:
    certain: dict[object, list[_Candidate]] = {}
    for one in candidates:
        certain.setdefault((one.folder, one.session) if one.session and one.is_xplane else one.file, []).append(one)
    groups = sorted(certain.values(), key=_began)
    # Ranks may each have a folder of their own, but a whole job in one folder must not be mixed with another.
    return _merged(_merged(groups, across_folders=False), across_folders=True)


def _began(group: list[_Candidate]) -> float:
    """A damaged file may not say, yet must take its turn as the newest."""
    return group[0].peek.began or group[0].file.trace.modified


def _merged(groups: list[list[_Candidate]], *, across_folders: bool) -> list[list[_Candidate]]:
    merged: dict[str, list[list[_Candidate]]] = {}
    for group in groups:
        first = group[0]
        spans_folders = across_folders and first.peek.rank is not None
        earlier = merged.setdefault(f"{posixpath.dirname(first.folder)}//" if spans_folders else first.folder, [])
        identities = {one.identity for one in group}
        if earlier and _simultaneous(earlier[-1][0], first) and not any(o.identity in identities for o in earlier[-1]):
            earlier[-1].extend(group)
        else:
            earlier.append(group)
    return sorted((group for some in merged.values() for group in some), key=_began)


def _simultaneous(first: _Candidate, second: _Candidate) -> bool:
    early, late = first.peek, second.peek
    if first.is_xplane != second.is_xplane:
        return False
    if early.began is None or late.began is None:
        return first.is_xplane and not first.session and not second.session
    if early.rank is not None and late.rank is not None:
        return late.began - early.began < RANKS_APART_S
    return late.began < (early.ended or early.began + WORKERS_APART_S)


def _named(groups: list[list[_Candidate]]) -> list[Capture]:
    captures: dict[tuple[str, str], Capture] = {}
    for group in groups:
        first = group[0]
        folder = posixpath.commonpath([one.folder for one in group])
        name = wanted = readable(first.session or _name_from_file(group))
        repeats = 1
        while (folder, name) in captures:
            repeats += 1
            name = f"{wanted}_{repeats}"
        ordered = sorted(group, key=lambda one: (one.peek.rank or 0, len(one.peek.worker), one.peek.worker))
        captures[folder, name] = Capture(folder, name, tuple(one.file for one in ordered))
    return sorted(captures.values(), key=lambda capture: capture.folder)


def _name_from_file(group: list[_Candidate]) -> str:
    """A file that someone named keeps its name. Otherwise the time, as TensorFlow names its captures."""
    first = group[0]
    name = base_name(first.file.trace.path)
    if (len(group) > 1 or re.search(r"\.\d{10,}\.", name)) and 1e9 < (first.peek.began or 0) < 1e10:
        return datetime.fromtimestamp(first.peek.began or 0, UTC).strftime("%Y_%m_%d_%H_%M_%S")
    return bare_name(name) or name
