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
# A replica that is paused or disconnected in the middle of a write would block all the others.
MAX_WRITER_IDLE_S = 10
MAX_READERS = 12
# The URL overrides these.
DEFAULTS = {
    "application_name": "stepsight-hub",
    "target_session_attrs": "read-write",
    "connect_timeout": 5,
    # Detect a dead server in seconds, instead of TCP's default of two hours.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# These settings and the lock end with the transaction, as a connection pooler requires.
BEGIN_WRITING = f"""
    SET LOCAL lock_timeout = '{MAX_WRITER_IDLE_S + 2}s';
    SET LOCAL idle_in_transaction_session_timeout = '{MAX_WRITER_IDLE_S}s';
    SELECT pg_advisory_xact_lock({WRITERS_LOCK})
"""
# The timeout above does not apply to a client that stalls in the middle of a statement or its result.
TERMINATE_STALLED_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {WRITERS_LOCK} AND granted AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{MAX_WRITER_IDLE_S} s'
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
        reader = create_engine(dialect, isolation_level="REPEATABLE READ", pool_size=MAX_READERS, **options)
        # Under REPEATABLE READ the snapshot would be taken before the lock, and miss the previous writer's changes.
        writer = create_engine(dialect, isolation_level="READ COMMITTED", pool_size=1, **options)
        event.listen(writer, "begin", _begin_writing)
        event.listen(writer, "handle_error", _disconnect_from_standby)
        super().__init__(f"the PostgreSQL database {settings.get('dbname', '')}".strip(), reader, writer)

    @contextmanager
    def _migration_transaction(self) -> Iterator[Connection]:
        with self._writer.begin() as connection:
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise StepsightError(f"The encoding of {self.name} is {encoding}. Create it with ENCODING 'UTF8'.")
            yield connection


def _parse(url: str) -> dict[str, Any]:
    """Errors never quote an invalid URL, because any part of it may be the password."""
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
        connection.exec_driver_sql(TERMINATE_STALLED_WRITER)
        connection.exec_driver_sql(BEGIN_WRITING)
    clock.set_to(float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()))


def _disconnect_from_standby(context: Any) -> None:
    """After a failover, only a new connection reaches the new primary."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
