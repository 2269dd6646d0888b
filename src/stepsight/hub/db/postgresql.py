"""The hub's database on a PostgreSQL server, which several replicas may share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine, event, exc

from stepsight.hub.config.environment import DATABASE_URL
from stepsight.hub.db import clock
from stepsight.hub.db.database import BUSY_WAIT_S, Database
from stepsight.model.errors import StepsightError

WRITERS_LOCK = int.from_bytes(b"step")
# A replica that is paused or cut off in the middle of a write would hold up all the others.
LONGEST_SILENCE_S = 10
MOST_READERS = 12
# The URL overrides these.
DEFAULTS = {
    "application_name": "stepsight-hub",
    "target_session_attrs": "read-write",
    "connect_timeout": 5,
    # A server that vanishes without a word is noticed in seconds, and not after two hours.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# All of it ends with the transaction, as a connection pooler requires.
BEGIN_WRITING = f"""
    SET LOCAL lock_timeout = '{LONGEST_SILENCE_S + 2}s';
    SET LOCAL idle_in_transaction_session_timeout = '{LONGEST_SILENCE_S}s';
    SELECT pg_advisory_xact_lock({WRITERS_LOCK})
"""
# The timeout above misses a client that fell silent in the middle of a statement or of its result.
END_SILENT_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {WRITERS_LOCK} AND granted AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{LONGEST_SILENCE_S} s'
"""


class Postgresql(Database):
    def __init__(self, url: str) -> None:
        settings = _parse(url)
        options: dict[str, Any] = {
            "connect_args": {**DEFAULTS, **settings, "client_encoding": "utf8", "prepare_threshold": None},
            "pool_pre_ping": True,
            "pool_timeout": BUSY_WAIT_S,
            "max_overflow": 0,
            "hide_parameters": True,
        }
        dialect = "postgresql+psycopg://"
        reader = create_engine(dialect, isolation_level="REPEATABLE READ", pool_size=MOST_READERS, **options)
        # A snapshot would be taken before the wait for the lock, and miss what the last writer did.
        writer = create_engine(dialect, isolation_level="READ COMMITTED", pool_size=1, **options)
        event.listen(writer, "begin", _begin_writing)
        event.listen(writer, "handle_error", _drop_a_standby)
        super().__init__(f"the PostgreSQL database {settings.get('dbname', '')}".strip(), reader, writer)

    @contextmanager
    def _altering(self) -> Iterator[Connection]:
        with self._writer.begin() as connection:
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise StepsightError(f"The encoding of {self.name} is {encoding}. Create it with ENCODING 'UTF8'.")
            yield connection


def _parse(url: str) -> dict[str, Any]:
    """Nothing of a faulty URL is repeated, not even by the driver: any part of it may be the password."""
    try:
        settings = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except (psycopg.Error, UnicodeError):
        settings = None
    if (
        settings is None
        or any("@" in str(settings.get(key)) for key in ("host", "port", "dbname"))
        or str(settings.get("port", "")).strip("0123456789,")
    ):
        raise StepsightError(
            f"{DATABASE_URL} must look like postgresql://user:password@host:5432/database. "
            "In the password, write @ / % and a space as %40 %2F %25 and %20."
        )
    return settings


def _begin_writing(connection: Connection) -> None:
    try:
        connection.exec_driver_sql(BEGIN_WRITING)
    except exc.OperationalError as error:
        if not isinstance(error.orig, psycopg.errors.LockNotAvailable):
            raise
        connection.connection.rollback()
        connection.exec_driver_sql(END_SILENT_WRITER)
        connection.exec_driver_sql(BEGIN_WRITING)
    clock.set_to(float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()))


def _drop_a_standby(context: Any) -> None:
    """After a switch-over, only a new connection finds the new primary."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
