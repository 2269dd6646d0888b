"""The hub's folder: its database and key, one hub at a time, and backups."""

import fcntl
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cryptography.fernet import Fernet

from stepsight.hub.database import Database, locked
from stepsight.hub.vault import Vault
from stepsight.model.errors import StepsightError

DATABASE, KEY, CONFIG, LOCK = "hub.db", "secret.key", "hub.toml", "hub.lock"
PREDECESSOR_ENDS_WITHIN_S = 2


@contextmanager
def opened(folder: Path) -> Iterator[tuple[Database, Vault]]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / LOCK, os.O_CREAT | os.O_RDWR, 0o600)
        if not (folder / DATABASE).exists():
            (folder / DATABASE).touch(mode=0o600)
    except OSError as error:
        raise StepsightError(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    database = Database(folder / DATABASE)
    try:
        _take(lock, folder)
        database.migrate()
        yield database, _open_vault(folder / KEY, database)
    finally:
        database.engine.dispose()
        os.close(lock)


def _take(lock: int, folder: Path) -> None:
    deadline = time.monotonic() + PREDECESSOR_ENDS_WITHIN_S
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise StepsightError(f"Another hub is already serving {folder}.") from None
            time.sleep(0.05)


def _open_vault(path: Path, database: Database) -> Vault:
    advice = "The database's bucket keys are sealed with it: restore it from the same backup as the database."
    with database.write() as session:
        fingerprint = locked(session, "key")
        if not path.exists() and not fingerprint.value:
            _write_whole(path, Fernet.generate_key())
        try:
            vault = Vault(path.read_bytes().strip())
        except OSError as error:
            raise StepsightError(f"Cannot read {path}: {error.strerror}. {advice}") from None
        except ValueError:
            raise StepsightError(f"{path} is damaged. {advice}") from None
        if fingerprint.value not in ("", vault.fingerprint):
            raise StepsightError(f"{path} is another hub's key, not this one's. {advice}")
        fingerprint.value = vault.fingerprint
    return vault


def _write_whole(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)


def back_up(folder: Path, target: Path) -> None:
    """Make `target` a data folder as `folder` is at this instant. Safe while the hub runs."""
    if not (folder / DATABASE).is_file():
        raise StepsightError(f"{folder} is not a hub's data folder: it has no {DATABASE}.")
    if target.exists():
        raise StepsightError(f"{target} exists. Name a new folder for the backup.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (draft := Path(scratch, "backup")).mkdir(mode=0o700)
            (draft / DATABASE).touch(mode=0o600)
            with (
                closing(sqlite3.connect(folder / DATABASE)) as live,
                closing(sqlite3.connect(draft / DATABASE)) as copy,
            ):
                live.backup(copy)
            shutil.copy(folder / KEY, draft)
            if (folder / CONFIG).exists():
                shutil.copy(folder / CONFIG, draft)
            draft.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise StepsightError(f"Cannot back up {folder} to {target}: {error}.") from None
