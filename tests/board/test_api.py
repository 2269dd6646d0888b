"""The routes that the pages use."""

import json
import os
import shutil
import struct

import numpy as np
import pytest
from board.launching import eventually
from runs.events import event, histogram, image, scalar, scalars, tensor_value, text, write


def lines(board, **query):
    reply = board.request("_api/scalars", json.dumps(query).encode())
    (size,) = struct.unpack_from("<Q", reply.body)
    steps, _, values, _ = np.frombuffer(reply.body, offset=8 + size).reshape(4, -1)
    return json.loads(reply.body[8 : 8 + size]), steps.view(np.int64), values


def test_a_chart_keeps_a_spike_and_zooms_to_exact_points(serve, tmp_path):
    write(tmp_path / "a", b"".join(scalar(step, 100 if step == 1234 else step % 2) for step in range(3000)))
    board = serve("--logdir", tmp_path)
    board.steps("a")
    [[run, _, _, size, exact, _]], steps, values = lines(board, runs=["a", "deleted"], tags=["loss"], columns=10)
    assert (run, exact, size <= 22, steps[values.argmax()], values.max()) == ("a", False, True, 1234, 100)
    [header], steps, _ = lines(board, runs=["a"], tags=["loss"], columns=10, zoom=[1230, 1240])
    assert header[4] and steps.tolist() == list(range(1229, 1242))
    assert lines(board, runs=[], tags=["loss"])[0] == []


def test_an_update_holds_only_what_changed(serve, tmp_path):
    for run in ("run10", "run9"):
        write(tmp_path / run, scalars([0]))
    board = serve("--logdir", tmp_path)
    board.steps("run9")

    def after(news):
        return board.get("_api/news", epoch=news["epoch"], version=news["version"], wait=30)

    news = board.get("_api/news")
    assert (news["names"], news["tagSets"]) == (["run9", "run10"], [{"scalars": {"loss": ""}}])
    write(tmp_path / "run9", scalars([1]))
    news = after(news)
    assert (news["names"], news["tagSets"], [run["name"] for run in news["runs"]]) == (None, [], ["run9"])
    shutil.rmtree(tmp_path / "run10")
    assert after(news)["names"] == ["run9"]
    assert after(news | {"epoch": "of an earlier server"})["tagSets"]


def test_odd_names_and_numbers_reach_scripts(serve, tmp_path):
    numbers = [float("nan"), float("inf"), float("-inf")]
    content = b"".join(scalar(2**60 + step, number, "é /&", at=1) for step, number in enumerate(numbers))
    write(tmp_path / os.fsdecode(b"caf\xe9"), content)
    served = serve("--logdir", tmp_path).get("data/plugin/scalars/scalars", run="caf\\xe9", tag="é /&")
    assert served == [[1, 2**60, "NaN"], [1, 2**60 + 1, "Infinity"], [1, 2**60 + 2, "-Infinity"]]


def test_text_for_scripts_cannot_run_script(serve, tmp_path):
    write(tmp_path, text(0, '<script>x</script>\n\n<b onclick="x">a</b> <eos> [b](javascript:x) <img src=x onerror=x>'))
    [entry] = serve("--logdir", tmp_path).get("data/plugin/text/text", run=".", tag="notes")
    assert entry["text"] == (
        "&lt;script&gt;x&lt;/script&gt;\n<p><b>a</b> &lt;eos&gt; [b](javascript:x) &lt;img src=x onerror=x&gt;</p>"
    )


def test_a_logged_file_is_served_inert_and_in_ranges(serve, tmp_path):
    path = write(tmp_path, image(0, b"<html><script>x</script>") + image(1, b"<svg onload='x'/>"))
    board = serve("--logdir", tmp_path, "--reload_interval=0")
    listed = board.get("data/plugin/images/images", run=".", tag="picture")
    page, drawing = (f"_api/sample?kind=images&{entry['query']}" for entry in listed)
    assert board.request(page).headers["content-type"] == "application/octet-stream"
    assert "sandbox" in board.request(drawing).headers["content-security-policy"]
    part = board.request(drawing, headers={"Range": "bytes=1-3"})
    assert (part.status, part.body, part.headers["content-range"]) == (206, b"svg", "bytes 1-3/17")
    path.unlink()
    assert b"was deleted" in board.request(drawing).body


def test_histograms_are_sampled_evenly_until_the_range_is_narrow(serve, tmp_path):
    write(tmp_path, b"".join(histogram(step, [(0, 1, step + 1)]) for step in range(30)))
    board = serve("--logdir", tmp_path)
    board.get("data/runs")
    whole = board.get("_api/histograms", run=".", tag="weights", most=5)
    assert (whole["steps"], whole["total"]) == (["0", "8", "16", "24", "29"], 30)
    assert [round(sum(counts)) for counts in whole["counts"]] == [1, 9, 17, 25, 30]
    assert board.get("_api/distributions", run=".", tag="weights", most=5, low=3, high=5)["steps"] == ["3", "4", "5"]


def test_a_value_of_the_wrong_shape_is_named(serve, tmp_path):
    write(tmp_path, event(0, tensor_value("h", "histograms", shape=[2, 2], dtype="DT_DOUBLE", double_val=[1])))
    reply = serve("--logdir", tmp_path).request("data/plugin/histograms/histograms?run=.&tag=h")
    assert (reply.status, reply.body) == (422, b"A histogram must have three columns, not the shape (2, 2).")


def test_graphs_of_each_writer_keep_their_edges(real_board):
    def inputs(run, tag):
        eventually(lambda: run in real_board.get("data/runs"), True)
        return {node["name"]: node.get("inputs", []) for node in real_board.get("_api/graph", run=run, tag=tag)}

    assert inputs("keras/train", "keras")["model/join"] == ["model/features", "model/encoder/hidden"]
    assert inputs("tf1", "__run_graph__")["add"] == ["input/step", "add/y"]
    assert inputs("tf2", "traced")["block/out"] == ["matmul"]
    [[source]] = [sources for name, sources in inputs("torch", "__run_graph__").items() if "/ReLU[1]/" in name]
    assert source.startswith("Sequential/Linear[0]/")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("_api/scalars", b"{", 400),
        ("_api/scalars", b'{"runs": ["\xff"], "tags": []}', 400),
        ("_api/scalars", b'{"runs": [], "tags": [], "columns": 0}', 400),
        ("_api/scalars", b'{"runs": [], "tags": [], "smoothing": 1}', 400),
        ("_api/scalars", b'{"runs": [], "tags": [], "zoom": [2, 1]}', 400),
        pytest.param("_api/scalars", b" " * (16 << 20 | 1), 413, id="too long"),
        ("_api/news?wait=nan", None, 400),
        ("_api/sample?kind=images&run=torch&tag=picture&point=0-0-0", None, 404),
        ("_api/sample?kind=images&run=torch&tag=picture&point=../x", None, 400),
        ("_api/text?run=tf1&tag=notes&step=9999999999999999999", None, 200),
        ("_api/graph?run=torch&tag=loss", None, 404),
        ("_static/%00", None, 404),
        ("data/plugin/scalars/scalars_multirun", b"runs=a", 400),
    ],
)
def test_a_bad_request_is_not_a_server_error(real_board, path, body, status):
    real_board.get("data/runs")
    assert real_board.request(path, body).status == status
