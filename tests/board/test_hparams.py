"""Hyperparameters from real writers: in the runs table, and in TensorBoard's routes beside a real TensorBoard."""

import json
import math
from urllib.parse import urlencode

import pytest
from board.launching import STEPSIGHT, eventually, running, tensorboard
from runs.events import START, event, hparams, restart, scalar, scalars, write
from runs.real_logs import real_hparams
from tensorboard.compat.proto.summary_pb2 import Summary

import stepsight
from stepsight.runs.reading import load
from stepsight.runs.views.trials import group_into_trials

__all__ = ["real_hparams"]

ALL = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"], "sliceSize": 99}
LOSS = {"tag": "loss"}


def ask(server, route, body, number=float):
    reply = server.request(f"data/plugin/hparams/{route}", json.dumps(body).encode())
    return json.loads(reply.body, parse_float=number) if reply.status == 200 else reply.status


def table(server, *metrics):
    eventually(lambda: server.get("_api/status")["ready"], True)
    reply = json.loads(server.request("_api/table", json.dumps({"metrics": metrics}).encode()).body)
    return {row["name"]: row | {"hparams": dict(row["hparams"])} for row in reply["rows"]}, reply


def values(row):
    """Each metric's last, lowest and highest."""
    return [outcome and [value for value, _ in outcome] for outcome in row["outcomes"]]


@pytest.fixture(scope="module", params=["declared", "observed"])
def servers(request, real_hparams):
    folder = real_hparams / request.param
    with running(*STEPSIGHT, "--port=0", "--logdir", folder) as ours, tensorboard(folder) as theirs:
        for run in ours.get("data/runs"):
            for tag in ours.get("data/plugin/scalars/tags").get(run, []):
                eventually(lambda run=run, tag=tag: theirs.steps(run, tag), ours.steps(run, tag))
        yield ours, theirs


@pytest.mark.parametrize("body", [{}, {"include_metrics": False}, {"hparamsLimit": 1}])
def test_experiment(servers, body):
    ours, theirs = (ask(server, "experiment", body) for server in servers)
    for info in ours["hparamInfos"] + theirs["hparamInfos"]:
        info.get("domainDiscrete", []).sort()  # TensorBoard lists a set.
    assert ours["hparamInfos"]
    assert ours == theirs


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"startIndex": 1, "sliceSize": 1},
        {"allowedStatuses": ["STATUS_SUCCESS"]},
        {"includeMetrics": False},
        {"colParams": [{"hparam": "optimizer", "order": "ORDER_DESC"}, {"metric": LOSS, "order": "ORDER_DESC"}]},
        {"colParams": [{"hparam": "nesterov", "order": 1, "missingValuesFirst": True}]},
        {"colParams": [{"hparam": "optimizer", "filterRegexp": "^s", "excludeMissingValues": True}]},
        {"colParams": [{"hparam": "lr", "filterDiscrete": [0.5, 0.125], "includeInResult": True}]},
        {"colParams": [{"metric": LOSS, "filterInterval": {"minValue": 2, "maxValue": "Infinity"}}]},
        *(
            {"aggregationType": f"AGGREGATION_{kind}", "aggregationMetric": LOSS, "allowedStatuses": [0]}
            for kind in ("MIN", "MEDIAN", "MAX")
        ),
    ],
    ids=json.dumps,
)
def test_session_groups(servers, body):
    ours = ask(servers[0], "session_groups", ALL | body)
    # TensorBoard adds up a mean in no fixed order, which can change its last bit.
    theirs = ask(servers[1], "session_groups", ALL | body, lambda text: pytest.approx(float(text), rel=1e-14))
    assert "totalSize" in ours
    assert ours == theirs


def test_metric_evals_get_requests_and_refusals(servers):
    body = {"sessionName": "trial1", "metricName": LOSS}
    ours, theirs = (server.get("data/plugin/hparams/metric_evals", request=json.dumps(body)) for server in servers)
    assert len(ours) == 3
    assert ours == theirs
    for column in ({"hparam": "lr", "filterRegexp": "1"}, {"order": "ORDER_ASC"}):
        assert [ask(server, "session_groups", ALL | {"colParams": [column]}) for server in servers] == [400, 400]


def download(server, form, visible, body):
    query = urlencode({"format": form, "columnsVisibility": json.dumps(visible)})
    return server.request(f"data/plugin/hparams/download_data?{query}", json.dumps(ALL | body).encode())


@pytest.mark.parametrize("form", ["json", "csv", "latex"])
@pytest.mark.parametrize("visible", [[True] * 20, [False, True, True]], ids=["all", "some"])
def test_download_data(servers, form, visible):
    # A median is one session's own value, which a mean's last bit cannot change.
    body = {"aggregationType": "AGGREGATION_MEDIAN", "aggregationMetric": LOSS, "allowedStatuses": [0]}
    ours, theirs = (download(server, form, visible, body) for server in servers)
    assert ours.status == theirs.status == 200
    assert ours.headers.get_content_type() == theirs.headers.get_content_type()
    assert ours.body == theirs.body


def test_a_download_escapes_spreadsheet_formulas_and_latex(serve, tmp_path):
    write(tmp_path, hparams({"a": "=1+1", "b": r"\input{x}", "c": -1e-5}) + scalar(0, math.inf))
    board = serve("--logdir", tmp_path)
    table, latex = (download(board, form, [True] * 4, {}).body.decode() for form in ("csv", "latex"))
    assert table.splitlines()[1] == r"'=1+1,\input{x},-1e-05,inf"
    assert r"\textbackslash{}input\{x\} & $-1\cdot 10^{-5}$ & $+\infty$" in latex
    assert download(board, "xml", [], {}).status == download(board, "csv", "all", {}).status == 400


def test_a_script_finds_a_trainings_hyperparameters_under_each_of_its_runs(real_hparams):
    logs = stepsight.read(real_hparams)
    assert logs.hparams.keys() == logs.keys()
    assert logs.hparams["torch/torch"] == {"lr": 0.5, "model": "torch"}
    assert logs.hparams["observed/keras/validation"] == {"lr": 0.01}
    assert logs.hparams["torch/sweep"] == {}


def test_each_writers_folders_become_one_row(serve, real_hparams):
    board = serve("--logdir", real_hparams)
    rows, reply = table(board, "loss", "score", "loss (hparams)", "f1_cats", "hp_metric", "val_loss")
    assert [name for name in rows if "trial" not in name] == [
        *("lightning/version_0", "observed/keras", "torch/each_epoch"),
        *("torch/sweep/depth1", "torch/sweep/depth2", "torch/tensorboardx", "torch/torch"),
    ]
    for name in ("torch", "tensorboardx"):
        assert rows[f"torch/{name}"]["hparams"] == {"lr": 0.5, "model": name}
        assert values(rows[f"torch/{name}"])[:3] == [[1, 1, 3], [0.75] * 3, [7] * 3]
    assert values(rows["torch/torch"])[3] == values(table(board, "f1/cats")[0]["torch/tensorboardx"])[0] == [2, 0, 2]
    assert values(rows["torch/each_epoch"])[1] == [2, 1, 5]
    assert rows["torch/sweep/depth2"]["hparams"] == {"depth": 2}
    assert rows["declared/trial0"]["hparams"] == {"lr": 0.5, "optimizer": "sgd", "nesterov": True, "depth": "auto"}
    assert rows["observed/keras"]["hparams"] == {"lr": 0.01}
    assert {"train/epoch_loss", "validation/epoch_loss"} <= set(reply["metrics"])
    lightning = rows["lightning/version_0"]
    assert lightning["hparams"] == {"optimizer/lr": 0.125, "layers": "[4, 8]", "dropout": "None", "batch_size": 32}
    assert values(lightning)[4:] == [None, [1, 1, 3]]
    # TensorBoard would show only the names that one of PyTorch's sessions declares.
    assert {"depth", "model", "optimizer/lr"} <= {info["name"] for info in ask(board, "experiment", {})["hparamInfos"]}


def test_restarts_non_finite_values_and_damage(serve, tmp_path):
    later = "events.out.tfevents.2.host"
    write(tmp_path / "resumed", hparams({"lr": 1}) + scalars(range(10)))
    write(tmp_path / "resumed", restart(0, at=START + 50) + scalars([0, 1], plus=20, later=60), later)
    write(tmp_path / "rerun", hparams({"lr": 1, "momentum": 0.5}))
    write(tmp_path / "rerun", hparams({"lr": 2}, at=START + 9), later)
    write(tmp_path / "blown", hparams({"clip": math.inf, "note": "NaN"}))
    write(tmp_path / "blown", scalar(0, 2) + scalar(1, -math.inf) + scalar(2, math.nan))
    write(tmp_path / "blown/fold0", scalars([5]))
    broken = {"plugin_data": {"plugin_name": "hparams", "content": b"\xff\xff"}}
    write(tmp_path / "damaged", event(0, Summary.Value(tag="_hparams_/session_start_info", metadata=broken)))
    for name, rate in (("train", 1), ("test", 2)):
        write(tmp_path / name, hparams({"lr": rate}))
    rows, reply = table(serve("--logdir", tmp_path), "loss")
    assert list(rows) == ["blown", "blown/fold0", "damaged", "rerun", "resumed", "test", "train"]
    assert (rows["resumed"]["hparams"], rows["resumed"]["duration"]) == ({"lr": 1}, 61)
    assert [rows[name]["step"] for name in ("resumed", "blown", "rerun")] == [1, 2, None]
    assert values(rows["resumed"]) == [[21, 20, 21]]
    assert rows["rerun"]["hparams"] == {"lr": 2}
    assert rows["blown"]["hparams"] == rows["blown/fold0"]["hparams"] == {"clip": ["Infinity"], "note": "NaN"}
    assert values(rows["blown"]) == [[["NaN"], 2, 2]]
    assert reply["problems"] == ["damaged: The logged hyperparameters cannot be decoded."]


@pytest.mark.filterwarnings("ignore:.* left out")
def test_a_resume_with_new_settings_stays_one_row_and_a_rerun_adds_one(real_hparams):
    rows = [
        (trial.name.split("/")[0], trial.hparams, list(trial.metrics))
        for trial in group_into_trials(load(real_hparams.parent / "again").runs)
    ]
    assert rows == [("rerun", {"lr": 0.5}, ["loss"]), ("rerun", {"lr": 1}, []), ("resumed", {"lr": 0.25}, ["loss"])]
    assert stepsight.read(real_hparams.parent / "again").hparams["resumed"] == {"lr": 0.25}
