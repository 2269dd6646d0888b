"""Transactions on the hub's database, and bringing its schema up to date.

There is one writer at a time, on PostgreSQL as on SQLite, and across all replicas. So whatever a writing transaction
has checked stays true until it commits, and there is no lock order to get wrong.
"""

import functools
import logging
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc
from sqlalchemy.orm import Session

from stepsight.hub.db.tables import Fact
from stepsight.hub.errors import DatabaseDownError
from stepsight.model.errors import StepsightError

MIGRATIONS = Path(__file__).with_name("migrations")
BUSY_WAIT_S = 20
# PostgreSQL reports an ended transaction, and a server that has become a standby, as internal errors.
OUTAGES = (exc.OperationalError, exc.InternalError, exc.InterfaceError, exc.TimeoutError)

logger = logging.getLogger("stepsight")


class Database(ABC):
    def __init__(self, name: str, reader: Engine, writer: Engine) -> None:
        """A transaction of `writer` must begin by shutting out every other."""
        self.name, self.reader, self._writer = name, reader, writer
        # SQLite's waiting writers poll, slowly and unfairly, and PostgreSQL's would each take a connection.
        self._turn = threading.Lock()
        self._last_outage: str | None = None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A snapshot, which waits for no writer. Nothing done to it is saved."""
        with self._reporting_outages(), Session(self.reader, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """All or nothing, and on disk when it ends. Never nest it, and wait for nothing else inside."""
        if not self._turn.acquire(timeout=2 * BUSY_WAIT_S):
            raise DatabaseDownError
        try:
            with self._reporting_outages(), Session(self._writer, expire_on_commit=False) as session, session.begin():
                session.connection()  # Takes the lock, and sets the clock, before anything asks the time.
                yield session
            self._last_outage = None
        finally:
            self._turn.release()

    @contextmanager
    def _reporting_outages(self) -> Iterator[None]:
        try:
            yield
        except OUTAGES as error:
            cause = cause_of(error)
            if cause != self._last_outage:
                self._last_outage = cause
                logger.error("Cannot use %s: %s.", self.name, cause)
            raise DatabaseDownError from None

    def migrate(self, scripts: Path = MIGRATIONS) -> None:
        """In one transaction, so that a hub killed midway leaves the old schema, and a second hub waits for it."""
        config = Config()
        config.set_main_option("script_location", str(scripts).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        try:
            with self._altering() as connection:
                if MigrationContext.configure(connection).get_current_revision() not in (None, *known):
                    raise StepsightError(f"{self.name} was written by a newer Stepsight. Upgrade this one.")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except (exc.DBAPIError, sqlite3.DatabaseError) as error:
            raise StepsightError(f"Cannot open {self.name}: {cause_of(error)}.") from None
        finally:
            self.close()

    def is_current(self) -> bool:
        """Whether its schema is the one that this release uses."""
        with self.read() as session:
            return MigrationContext.configure(session.connection()).get_current_revision() == _newest_revision()

    def close(self) -> None:
        self.reader.dispose()
        self._writer.dispose()

    @abstractmethod
    def _altering(self) -> AbstractContextManager[Connection]:
        """A writing transaction in which tables may be changed."""


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        self.path = path
        url, settings = URL.create("sqlite", database=str(path)), {"timeout": BUSY_WAIT_S}
        reader = create_engine(url, connect_args=settings, pool_size=16, max_overflow=-1, hide_parameters=True)
        writer = create_engine(url, connect_args=settings, hide_parameters=True)
        for engine, begin in ((reader, "BEGIN"), (writer, "BEGIN IMMEDIATE")):
            event.listen(engine, "connect", _configure)
            event.listen(engine, "begin", lambda connection, begin=begin: connection.exec_driver_sql(begin))
        super().__init__(str(path), reader, writer)

    @contextmanager
    def _altering(self) -> Iterator[Connection]:
        with self._writer.connect() as connection:
            # SQLite alters a table by copying and dropping it, and the drop would cascade.
            connection.connection.execute("PRAGMA foreign_keys = OFF")
            with connection.begin():
                yield connection


def _configure(connection: sqlite3.Connection, record: Any) -> None:
    # The driver would begin a transaction only at the first write, too late for what was read before it.
    connection.isolation_level = None
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


@functools.cache
def _newest_revision() -> str | None:
    return ScriptDirectory(str(MIGRATIONS)).get_current_head()


def cause_of(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")


def fact(session: Session, name: str) -> Fact:
    """The row of that name, made if there is none."""
    if (found := session.get(Fact, name)) is None:
        session.add(found := Fact(name=name, value=""))
    return found
