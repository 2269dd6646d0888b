"""The examples of dashboard.md, run as written apart from the port. board/test_notebook.py runs the magic."""

import subprocess
from urllib.parse import parse_qs, urlsplit

import pyarrow.parquet
import pytest
from board.launching import eventually, running
from manual import blocks, commands
from runs.events import FILE, scalar, scalars, write
from storage.conftest import minio

__all__ = ["minio"]

SERVE, SERVE_BUCKET, SHARE, EXPORT = commands("dashboard.md")
LOSSES = [3, 1, 2]
EVENTS = b"".join(scalar(step, loss, "epoch_loss") for step, loss in enumerate(LOSSES)) + scalars([0], "lr")


@pytest.fixture(autouse=True)
def _keras_logs(tmp_path, monkeypatch):
    write(tmp_path / "logs/train", EVENTS)
    monkeypatch.chdir(tmp_path)


def assert_served(dashboard):
    eventually(lambda: dashboard.steps("train", "epoch_loss"), [0, 1, 2])


def test_a_folder():
    with running(*SERVE, "--port=0") as dashboard:
        assert_served(dashboard)


@pytest.mark.service
def test_a_bucket(minio):
    minio.bucket.put(f"experiments/train/{FILE}", EVENTS)
    command = [word.replace("s3://bucket/", "s3://logs/") for word in SERVE_BUCKET]
    with running(*command, "--port=0", env=minio.env) as dashboard:
        assert_served(dashboard)


def test_sharing_with_a_token():
    with running(*SHARE, "--port=0") as dashboard:
        [token] = parse_qs(urlsplit(dashboard.url).query)["token"]
        assert dashboard.request("data/runs").status == 401
        assert dashboard.request("data/runs", headers={"Authorization": f"Bearer {token}"}).status == 200


def test_in_a_script(capsys):
    [code], names = blocks("dashboard.md", "python"), {}
    exec(code, names)
    assert capsys.readouterr().out == "1\n"
    assert names["frame"].query("tag == 'epoch_loss'")["value"].tolist() == LOSSES


def test_export():
    subprocess.run(EXPORT, check=True, timeout=60)
    assert pyarrow.parquet.read_table("loss.parquet")["value"].to_pylist() == LOSSES
