"""Backups, and moving a hub between databases. A backup is always a data folder with an SQLite file."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from sqlalchemy import delete, exc, insert, select, text, update
from sqlalchemy.orm import Session

from stepsight.hub.config.environment import DATABASE_URL, Secrets
from stepsight.hub.db import data_folder, lease
from stepsight.hub.db.data_folder import CONFIG, DATABASE, KEY, LOCK
from stepsight.hub.db.database import Database, Sqlite, cause_of
from stepsight.hub.db.tables import Base, KeyValue, User
from stepsight.model.errors import StepsightError

ROWS_AT_A_TIME = 2000


def back_up(folder: Path, target: Path, secrets: Secrets) -> None:
    """Write a consistent snapshot of the hub to the data folder `target`. Safe while the hub runs."""
    if not secrets.database_url:
        _check_has_database(folder)
    if target.exists():
        raise StepsightError(f"{target} exists. Name a new folder for the backup.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (draft := Path(scratch, "backup")).mkdir(mode=0o700)
            (draft / DATABASE).touch(mode=0o600)
            if secrets.database_url:
                _save_postgresql(secrets.database_url, draft / DATABASE)
            else:
                _copy_file(folder / DATABASE, draft / DATABASE)
            data_folder.write_atomically(draft / KEY, data_folder.key_of(folder / KEY, secrets))
            if secrets.database_url or secrets.key:
                with closing(Sqlite(draft / DATABASE)) as copy:
                    data_folder.open_vault(folder / KEY, secrets, copy)  # Fails if the key does not match the database.
            if (folder / CONFIG).exists():
                shutil.copy(folder / CONFIG, draft)
            draft.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise StepsightError(f"Cannot back up {folder} to {target}: {error}.") from None


def _save_postgresql(url: str, path: Path) -> None:
    with closing(data_folder.postgresql(url)) as source, closing(Sqlite(path)) as copy:
        if not source.is_current():
            raise StepsightError(
                f"There is no hub of this release in {source.name}. Back up with the release that is running."
            )
        copy.migrate()
        with copy.write() as session:
            _copy_rows(source, session)


def import_folder(folder: Path, secrets: Secrets) -> str:
    """Copy a data folder's database into an empty PostgreSQL database, and return that database's name."""
    if not secrets.database_url:
        raise StepsightError(f"Set {DATABASE_URL} to the PostgreSQL database to import into.")
    _check_has_database(folder)
    with ExitStack() as stack:
        if (folder / LOCK).exists():
            # Lock out a running hub, whose writes after the copy would be lost.
            stack.enter_context(data_folder.locked(folder))
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), DATABASE)
        try:
            _copy_file(folder / DATABASE, path)
        except sqlite3.Error as error:
            raise StepsightError(f"Cannot read {folder / DATABASE}: {error}.") from None
        source = stack.enter_context(closing(Sqlite(path)))
        source.name = str(folder / DATABASE)
        source.migrate()
        data_folder.open_vault(folder / KEY, replace(secrets, database_url=""), source)
        target = stack.enter_context(closing(data_folder.postgresql(secrets.database_url)))
        target.migrate()
        try:
            with target.write() as session:
                if session.scalar(select(User.id).limit(1)):
                    raise StepsightError(f"There is already a hub in {target.name}. Import into a new database.")
                session.execute(delete(KeyValue))
                _copy_rows(source, session)
                session.execute(text("SELECT setval(pg_get_serial_sequence('audit', 'id'), max(id)) FROM audit"))
        except exc.DBAPIError as error:
            raise StepsightError(f"Nothing was imported into {target.name}: {cause_of(error)}.") from None
        return target.name


def _check_has_database(folder: Path) -> None:
    data_folder.refuse_if_moved(folder)
    if not os.path.isfile(folder / DATABASE):  # noqa: PTH113 (Path's raises if the folder is closed to this user)
        raise StepsightError(f"{folder} is not a hub's data folder, or not yours: no {DATABASE} can be read there.")


def _copy_file(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def _copy_rows(source: Database, target: Session) -> None:
    with source.read() as session:
        for table in Base.metadata.sorted_tables:
            rows = session.execute(select(table).execution_options(yield_per=ROWS_AT_A_TIME))
            for batch in rows.mappings().partitions():
                target.execute(insert(table), [dict(row) for row in batch])
    target.execute(update(KeyValue).where(KeyValue.name == lease.NAME).values(until=None))
