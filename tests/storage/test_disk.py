import os
import shutil

import pytest

from stepsight.storage import disk
from stepsight.storage.locations import open_store


def wanted(path: str) -> bool:
    return path.rpartition("/")[2].startswith("events")


def paths(store) -> list[str]:
    return sorted(entry.path for entry in store.list(wanted).entries)


@pytest.fixture
def logs(tmp_path):
    for folder in ("logs/run", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "events").write_text(folder)
    return tmp_path / "logs"


def test_a_range_is_short_only_at_the_end(logs):
    store = open_store(logs)
    assert [bytes(store.read("run/events", start, 3)) for start in (0, 6, 99)] == [b"log", b"un", b""]


def test_loops_second_names_and_pipes_do_not_stall_a_listing(logs):
    (logs / "run/loop").symlink_to(logs)
    (logs / "latest").symlink_to("run")
    (logs / "events-self").symlink_to("events-self")
    os.mkfifo(logs / "events-pipe")
    assert paths(open_store(logs)) == ["run/events"]


def test_a_confined_store_says_which_links_it_does_not_follow(logs):
    (logs / "linked").symlink_to("../outside")
    (logs / "events-link").symlink_to("../outside/events")
    assert paths(open_store(logs)) == ["events-link", "linked/events", "run/events"]
    listing = open_store(logs, confined=True).list(wanted)
    assert [entry.path for entry in listing.entries] == ["run/events"]
    assert sorted(problem.split()[0] for problem in listing.problems) == ["events-link", "linked"]


@pytest.mark.parametrize("path", ["run/events", "../outside/events"])
def test_a_confined_store_reads_nothing_outside_even_after_a_swap(logs, path):
    store = open_store(logs, confined=True)
    assert paths(store) == ["run/events"]
    (logs / "run/events").unlink()
    (logs / "run/events").symlink_to("../../outside/events")
    with pytest.raises(FileNotFoundError):
        store.read(path, 0, 100)


def test_an_unchanged_folder_of_checkpoints_is_read_once(logs, monkeypatch):
    for number in range(3000):
        (logs / f"run/checkpoint-{number}").touch()
    for folder in (logs, logs / "run"):
        os.utime(folder, (0, 0))
    store, scanned, scandir = open_store(logs), [], os.scandir
    monkeypatch.setattr(disk.os, "scandir", lambda path: scanned.append(path) or scandir(path))
    assert paths(store) == paths(store) == ["run/events"]
    assert len(scanned) == 2
    (logs / "run/events-2").touch()
    assert paths(store) == ["run/events", "run/events-2"]


@pytest.mark.parametrize("changed", ["run/events", "run/events-2", "events"])
def test_a_listing_can_tell_that_it_is_outdated(logs, changed):
    for folder in (logs, logs / "run"):
        os.utime(folder, (0, 0))
    listing = open_store(logs).list(wanted)
    assert not listing.seems_outdated()
    (logs / changed).write_text("something longer")
    assert listing.seems_outdated()


def test_a_brief_file_system_error_deletes_no_runs(logs, monkeypatch):
    def stale(*arguments):
        raise OSError(116, "Stale file handle")

    store = open_store(logs)
    assert paths(store) == ["run/events"]
    with monkeypatch.context() as patch:
        patch.setattr(disk.os, "stat", stale)
        patch.setattr(disk.os, "open", stale)
        listing = store.list(wanted)
    assert [entry.path for entry in listing.entries] == ["run/events"]
    assert "Stale file handle" in listing.problems[0]


def test_deleted_files_leave_no_cached_state(logs):
    shutil.copytree(logs / "run", logs / "run/deep/er")
    (logs / "events").touch()
    for folder in (logs, logs / "run"):
        os.utime(folder, (0, 0))
    store = open_store(logs, confined=True)
    assert len(paths(store)) == 3
    shutil.rmtree(logs / "run")
    (logs / "events").unlink()
    assert paths(store) == []
    assert (list(store._directories), store._last_seen, store._verified) == ([""], {}, {})
