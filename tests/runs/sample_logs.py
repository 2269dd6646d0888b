"""Files of the formats in `sample_formats/`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from drop_in import environment_with
from runs.events import START

MODULES = sorted(Path(__file__).with_name("sample_formats").glob("*.py"))


@pytest.fixture(scope="session")
def with_sample_formats(tmp_path_factory) -> dict[str, str]:
    return environment_with(MODULES, "runs/formats", tmp_path_factory.mktemp("package"))


def progress(losses: list[float], **config: object) -> bytes:
    return json.dumps({"loss": losses, "config": config}).encode()


def database(**losses: list[float]) -> bytes:
    rows = [(run, step, loss, START + step) for run, values in losses.items() for step, loss in enumerate(values)]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table points (run, step, loss, time)")
        connection.executemany("insert into points values (?, ?, ?, ?)", rows)
        connection.commit()
        return connection.serialize()
