"""Transactions on the hub's database, and bringing its schema up to date."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from stepsight.hub.tables import Fact
from stepsight.model.errors import StepsightError

MIGRATIONS = Path(__file__).with_name("migrations")
BUSY_WAIT_S = 20


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": BUSY_WAIT_S},
            pool_size=16,
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self._writer = self.engine.execution_options(writing=True)
        # SQLite's waiting writers poll, slowly and unfairly. On this lock they are woken in turn.
        self._turn = threading.Lock()

    def read(self) -> Session:
        """A snapshot, which waits for no writer. Nothing done to it is saved."""
        return Session(self.engine, autoflush=False)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """All or nothing, and on disk when it ends. Never nest it, and wait for nothing else inside."""
        with self._turn, Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def migrate(self, scripts: Path = MIGRATIONS) -> None:
        """In one transaction, so that a hub killed midway leaves the old schema."""
        config = Config()
        config.set_main_option("script_location", str(scripts).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        try:
            with self._writer.connect() as connection:
                # SQLite alters a table by copying and dropping it, and the drop would cascade.
                connection.connection.execute("PRAGMA foreign_keys = OFF")
                with connection.begin():
                    if MigrationContext.configure(connection).get_current_revision() not in (None, *known):
                        raise StepsightError(f"{self.path} was written by a newer Stepsight. Upgrade this one.")
                    config.attributes["connection"] = connection
                    command.upgrade(config, "head")
        except (DatabaseError, sqlite3.DatabaseError) as error:
            raise StepsightError(f"Cannot open {self.path}: {getattr(error, 'orig', error)}.") from None
        finally:
            self.engine.dispose()


def locked(session: Session, name: str) -> Fact:
    """The row of that name, held until the transaction ends. On SQLite a writer already holds everything."""
    fact = session.get(Fact, name, with_for_update=True)
    if fact is None:
        session.add(fact := Fact(name=name, value=""))
        session.flush()
    return fact


def _configure(connection: sqlite3.Connection, record: Any) -> None:
    # The driver would begin a transaction only at the first write, too late for what was read before it.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
