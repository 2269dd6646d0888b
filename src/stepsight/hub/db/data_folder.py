"""The hub's data folder: its lock, its key, and its database unless that is on PostgreSQL."""

import base64
import fcntl
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cryptography.fernet import Fernet
from sqlalchemy import select

from stepsight.hub.config.environment import DATABASE_URL, SECRET_KEY, Secrets
from stepsight.hub.db.database import Database, Sqlite, key_value_row
from stepsight.hub.db.tables import User
from stepsight.hub.db.vault import Vault
from stepsight.model.errors import StepsightError

DATABASE, KEY, CONFIG, LOCK, POSTGRESQL_MARKER = "hub.db", "secret.key", "hub.toml", "hub.lock", "uses-postgresql"
# After a restart, the previous hub may still be exiting.
LOCK_TIMEOUT_S = 2
MIN_KEY_LENGTH = 32


@contextmanager
def opened(folder: Path, secrets: Secrets) -> Iterator[tuple[Database, Vault]]:
    with locked(folder), closing(_database(folder, secrets)) as database:
        database.migrate()
        if secrets.database_url and (folder / DATABASE).exists() and is_empty(database):
            raise StepsightError(
                f"{folder} has a database of its own, and {database.name} is empty. "
                f"Copy it there with `stepsight hub import {folder}`, or serve another folder."
            )
        vault = open_vault(folder / KEY, secrets, database)
        if secrets.database_url:
            (folder / POSTGRESQL_MARKER).touch()
        yield database, vault


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise StepsightError(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    try:
        _acquire(lock, folder)
        yield
    finally:
        os.close(lock)


def _acquire(lock: int, folder: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise StepsightError(f"Another hub is already serving {folder}.") from None
            time.sleep(0.05)


def _database(folder: Path, secrets: Secrets) -> Database:
    if secrets.database_url:
        return postgresql(secrets.database_url)
    refuse_if_moved(folder)
    try:
        if not (folder / DATABASE).exists():
            (folder / DATABASE).touch(mode=0o600)
    except OSError as error:
        raise StepsightError(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    return Sqlite(folder / DATABASE)


def postgresql(url: str) -> Database:
    from stepsight.hub.db.postgresql import Postgresql

    return Postgresql(url)


def refuse_if_moved(folder: Path) -> None:
    """If someone forgets the database URL, the hub must not start empty or with its old SQLite data."""
    if os.path.lexists(folder / POSTGRESQL_MARKER):
        raise StepsightError(
            f"The hub of {folder} keeps its data in PostgreSQL. Set {DATABASE_URL}; "
            f"or, to do without that data, delete {folder / POSTGRESQL_MARKER}."
        )


def is_empty(database: Database) -> bool:
    with database.read() as session:
        return session.scalar(select(User.id).limit(1)) is None


def open_vault(path: Path, secrets: Secrets, database: Database) -> Vault:
    """Uses the key from the environment, or else from `path`. It must match the database, unless that is new."""
    advice = "The database's bucket keys are encrypted with it: restore it from the same backup as the database."
    if secrets.database_url:
        advice = f"Every replica needs the key that the first one had: copy its {KEY}, or set {SECRET_KEY} as there."
    with database.write() as session:
        fingerprint = key_value_row(session, "key")
        try:
            if not secrets.key and not path.exists() and not fingerprint.value:
                write_atomically(path, Fernet.generate_key())
            vault = Vault(key_of(path, secrets))
        except OSError as error:
            raise StepsightError(f"Cannot read {path}: {error.strerror}. {advice}") from None
        except ValueError:
            raise StepsightError(f"{path} is damaged. {advice}") from None
        if fingerprint.value not in ("", vault.fingerprint):
            raise StepsightError(
                f"{SECRET_KEY if secrets.key else path} is another hub's key, not this one's. {advice}"
            )
        fingerprint.value = vault.fingerprint
    return vault


def key_of(path: Path, secrets: Secrets) -> bytes:
    """A variable that holds a key file's contents is used unchanged, so a key can move from file to variable."""
    if not (text := secrets.key):
        return path.read_bytes().strip()
    if len(text) < MIN_KEY_LENGTH:
        raise StepsightError(f"{SECRET_KEY} needs {MIN_KEY_LENGTH} or more random characters: `openssl rand -hex 32`.")
    if re.fullmatch(r"[\w-]{43}=", text, re.A):
        return text.encode()
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(text)).digest())


def write_atomically(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
