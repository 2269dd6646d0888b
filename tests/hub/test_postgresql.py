"""Where PostgreSQL differs from SQLite, and moving a hub between the two."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from hub.hubs import PASSWORD, SampleWorkspace, running_hub
from hub.postgres import DATABASE_PASSWORD, free_port
from hub.write_released import KEY, restored
from sqlalchemy import select, text

from stepsight.hub.config.environment import Secrets
from stepsight.hub.db import backups, data_folder, postgresql
from stepsight.hub.db.database import Sqlite, key_value_row
from stepsight.hub.db.postgresql import Postgresql
from stepsight.hub.db.tables import Base, KeyValue
from stepsight.model.errors import StepsightError


def rows_of(database):
    """All rows except the lease, which is not copied."""
    with closing(database), database.read() as session:
        return {
            name: sorted(repr(row) for row in session.execute(select(table)) if row[0] != "reconciler")
            for name, table in Base.metadata.tables.items()
        }


def refusal(folder, secrets):
    with pytest.raises(StepsightError) as raised, data_folder.opened(folder, secrets):
        pass
    return str(raised.value)


@pytest.mark.both_databases
def test_sorting_searching_and_the_largest_values_work_on_both_databases(hub):
    names = ["B", "a-z", "a.b", "aA", "a_c", "aa", "b"]
    for name in reversed(names):
        hub.admin.do("POST", "workspaces", {"name": name})

    def found(path, **query):
        return [item["name"] for item in hub.admin.get(path, **query)["items"]]

    assert found("workspaces") == names
    assert [found("workspaces", search=part) for part in ("AA", "_", "%", "\\")] == [["aA", "aa"], ["a_c"], [], []]
    job = {"name": "Größe İ", "command": ["a\0b"], "exit_code": -(2**31), "lost_after_seconds": 316_224_000}
    assert hub.admin.do("POST", "workspaces/b/jobs", job)["command"] == ["a\0b"]
    assert [len(found("workspaces/b/jobs", search=part)) for part in ("GRöße", "Ö", "i")] == [1, 0, 0]
    assert found("workspaces", page=1_000_000, page_size=500) == []

    hub.reconfigure('pools = [{ name = "all", vcpus = 100000, memory_gib = 1000000, users = ["admin"] }]')
    space, largest = SampleWorkspace(hub), {"type": "quota", "pool": "all", "vcpus": 100_000, "memory_gib": 1_000_000}
    space.create("small", resources={"type": "quota", "pool": "all"})
    assert space.create(resources=largest, auto_stop={"after_seconds": 316_224_000})["status"] == "queued"
    assert largest.items() <= space.state()["resources"].items()
    with hub.database() as sql:
        sql("UPDATE audit SET id = id + 3000000000")
        if "STEPSIGHT_HUB_DATABASE_URL" in hub.env:
            sql("SELECT setval('audit_id_seq', max(id)) FROM audit")
    space.act("stop")
    assert hub.admin.get("audit")["items"][0]["action"] == "stop_instance"


@pytest.mark.both_databases
def test_any_text_can_be_stored(tmp_path, new_database):
    with data_folder.opened(tmp_path, Secrets(*new_database().values())) as (database, _):
        with database.write() as session:
            key_value_row(session, "odd").value = "a\0b\udc80😀"
        with database.read() as session:
            assert session.get(KeyValue, "odd").value == "a\ufffdb\ufffd😀"


def test_replicas_that_start_together_migrate_once_and_sort_all_text_by_its_bytes(postgres):
    url = postgres.new_database()
    with ThreadPoolExecutor(4) as pool:
        # Each waits for the lock before Alembic, which is not thread-safe, is entered.
        list(pool.map(lambda _: Postgresql(url).migrate(), range(4)))
    with closing(Postgresql(url)) as database, database.read() as session:
        texts = "SELECT DISTINCT collation_name FROM information_schema.columns WHERE data_type = 'text'"
        assert session.scalars(text(f"{texts} AND table_schema = 'public'")).all() == ["C"]


def test_a_stalled_writer_is_terminated(postgres, monkeypatch):
    for name, seconds in (("BEGIN_WRITING", "'12s'"), ("TERMINATE_STALLED_WRITER", "'10 s'")):
        monkeypatch.setattr(postgresql, name, getattr(postgresql, name).replace(seconds, "'500 ms'"))
    with psycopg.connect(url := postgres.new_database()) as silent:
        silent.execute(f"SELECT pg_advisory_xact_lock({postgresql.WRITERS_LOCK}), pg_sleep(0.1)")
        Postgresql(url).migrate()
        with pytest.raises(psycopg.OperationalError):
            silent.execute("SELECT 1")


def test_a_faulty_url_or_database_is_named_without_the_password(tmp_path, postgres):
    good = postgres.new_database()
    faults = {
        good.replace("postgresql:", "mysql:"): "must look like postgresql://",
        **{good.replace("-password", f"{sign}password"): "In the password, write" for sign in ("@", "/", "%", " ")},
        good.replace("-password", "-password2"): "password authentication failed",
        f"{good}x": "does not exist",
        f"{good}?sslmode=require": "SSL",
        good.replace(str(postgres.port), str(free_port())): "refused",
        postgres.new_database("ENCODING SQL_ASCII LOCALE_PROVIDER libc LOCALE 'C' TEMPLATE template0"): "'UTF8'",
    }
    for url, message in faults.items():
        said = refusal(tmp_path, Secrets(url))
        assert message in said
        assert DATABASE_PASSWORD[:12] not in said
        assert "password@127" not in said


def test_a_replica_needs_the_first_ones_key(tmp_path, postgres):
    url = postgres.new_database()
    assert "32 or more" in refusal(tmp_path / "first", Secrets(url, "short"))
    with data_folder.opened(tmp_path / "first", Secrets(url)) as (_, vault):
        key = (tmp_path / "first/secret.key").read_text()
    assert "Every replica needs the key" in refusal(tmp_path / "second", Secrets(url))
    assert "SECRET_KEY is another hub's key" in refusal(tmp_path / "second", Secrets(url, "x" * 40))
    with data_folder.opened(tmp_path / "second", Secrets(url, key)) as (_, same):
        assert same.decrypt(vault.encrypt({"a": "b"})) == {"a": "b"}
    with pytest.raises(StepsightError, match="another hub's key"):
        backups.back_up(tmp_path / "second", tmp_path / "backup", Secrets(url, "x" * 40))
    assert not (tmp_path / "backup").exists()


def test_a_released_hub_moves_to_postgresql_and_back_whole(tmp_path, postgres):
    folder, url = tmp_path / "data", postgres.new_database()
    restored(folder, "0001")
    written = (folder / "hub.db").read_bytes()
    (upgraded := Sqlite(shutil.copy(folder / "hub.db", tmp_path))).migrate()
    rows = rows_of(upgraded)
    assert "stepsight hub import" in refusal(folder, Secrets(url))
    with data_folder.locked(folder), pytest.raises(StepsightError, match="already serving"):
        backups.import_folder(folder, Secrets(url))
    backups.import_folder(folder, Secrets(url))
    assert (rows_of(Postgresql(url)), (folder / "hub.db").read_bytes()) == (rows, written)
    backups.back_up(tmp_path / "nowhere", tmp_path / "backup", Secrets(url, KEY.decode()))
    assert (rows_of(Sqlite(tmp_path / "backup/hub.db")), (tmp_path / "backup/secret.key").read_bytes()) == (rows, KEY)

    with running_hub(tmp_path, STEPSIGHT_HUB_ADMIN_TOKEN="", STEPSIGHT_HUB_DATABASE_URL=url) as hub:
        assert hub.anonymous.send("POST", "session", {"name": "developer", "password": PASSWORD}).is_success
        assert hub.admin.get("audit")["items"][0]["action"] == "sign_in"
        assert "already a hub" in hub.command("import", tmp_path / "backup").stderr
        restoring = hub.command("import", tmp_path / "backup", STEPSIGHT_HUB_DATABASE_URL=postgres.new_database())
        assert restoring.returncode == 0, restoring.stderr
    assert "keeps its data in PostgreSQL" in refusal(folder, Secrets())
    with pytest.raises(StepsightError, match="keeps its data in PostgreSQL"):
        backups.back_up(folder, tmp_path / "stale", Secrets())
