"""Finds the records of whole runs under a folder, and groups them into jobs."""

import posixpath
from collections import defaultdict

import msgspec

from stepsight.model import run_record
from stepsight.model.report import Problem
from stepsight.model.run_record import RunRecord
from stepsight.storage.store import Entry, Store, StoreError, readable
from stepsight.whole_run.account import Account
from stepsight.whole_run.job import RecordedJob

# The monitor writes about a hundredth of this.
LARGEST_RECORD = 64 << 20
DEEPEST_CALL_TREE = 200


class DamagedRecordError(Exception):
    """Its text completes a sentence that starts with the file's name."""


def is_record(name: str) -> bool:
    return name.endswith(run_record.SUFFIX)


def find_jobs(store: Store, entries: list[Entry] | None = None) -> tuple[list[RecordedJob], list[Problem]]:
    """Oldest first within each folder. `entries` are the files to read, if not all."""
    records, problems = [], []
    for entry in store.list(is_record).entries if entries is None else entries:
        try:
            records.append((entry, read_record(store, entry)))
        except DamagedRecordError as error:
            problems.append(Problem(path=readable(entry.path), message=f"{readable(entry.path)} {error}"))
        except StoreError as error:
            problems.append(Problem(path=readable(entry.path), message=str(error)))
        except FileNotFoundError:
            continue
    return group_into_jobs(records), problems


def read_record(store: Store, entry: Entry) -> RunRecord:
    if entry.size > LARGEST_RECORD:
        raise DamagedRecordError(f"is over {LARGEST_RECORD >> 20} MiB, the limit for the record of a run.")
    # A running job may have replaced the file by a longer one since it was listed.
    text = store.read(entry.path, 0, 2 * entry.size + (1 << 20))
    try:
        version = msgspec.json.decode(text, type=_Version).format
        if version > run_record.FORMAT:
            raise DamagedRecordError(f"has format {version}, from a newer Stepsight.")
        record = msgspec.json.decode(text, type=RunRecord)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedRecordError(f"is damaged: {error}.") from None
    if not _has_sound_call_tree(record):
        raise DamagedRecordError("is damaged: its stacks do not form a tree.")
    return record


def group_into_jobs(records: list[tuple[Entry, RunRecord]]) -> list[RecordedJob]:
    by_launcher: dict[tuple[str, str], list[RunRecord]] = defaultdict(list)
    for entry, record in sorted(records, key=lambda pair: pair[1].started):
        by_launcher[_log_folder(entry), record.job].append(record)
    groups: list[tuple[str, list[RunRecord]]] = []
    for (folder, _), members in by_launcher.items():
        joined = next((group for at, group in groups if at == folder and _are_one_job(group, members)), None)
        if joined is None:
            groups.append((folder, members))
        else:
            joined += members
    jobs = [
        RecordedJob(folder, [Account(one) for one in sorted(group, key=lambda one: one.rank or 0)])
        for folder, group in groups
    ]
    return sorted(jobs, key=lambda job: job.folder)


class _Version(msgspec.Struct):
    format: int


def _log_folder(entry: Entry) -> str:
    """Records lie in `stepsight/<job>` below it. The path that is diagnosed may be further in."""
    parent = posixpath.dirname(entry.folder)
    return posixpath.dirname(parent) if posixpath.basename(parent) == run_record.FOLDER else ""


def _are_one_job(first: list[RunRecord], second: list[RunRecord]) -> bool:
    """Ranks with a launcher each met at one address, and ran at the same time."""
    one, two = first[0], second[0]
    overlap = one.started <= two.started + two.seconds and two.started <= one.started + one.seconds
    are_other_ranks = not {each.rank for each in first} & {each.rank for each in second}
    return bool(one.rendezvous) and one.rendezvous == two.rendezvous and overlap and are_other_ranks


def _has_sound_call_tree(record: RunRecord) -> bool:
    depths: list[int] = []
    for parent, frame in record.nodes:
        if not -1 <= parent < len(depths) or frame >= len(record.frames):
            return False
        depths.append(depths[parent] + 1 if parent >= 0 else 0)
    nodes = (node for interval in record.intervals for _, node, _ in interval.stacks)
    return max(depths, default=0) <= DEEPEST_CALL_TREE and max(nodes, default=-1) < len(depths)
