"""Compares the data routes with those of a real TensorBoard on the same logs."""

import json
import re
from urllib.parse import urlencode

import numpy as np
import pytest
from board.launching import eventually, tensorboard

PLUGIN = "data/plugin"
WRITERS = ["tf1", "tf2", "torch", "tensorboardx"]


@pytest.fixture(scope="module")
def peer(real_logs):
    with tensorboard(real_logs) as server:
        for run in WRITERS:
            eventually(lambda run=run: len(server.steps(run)), 10)
        for run in ("keras/train", "keras/validation"):
            eventually(lambda run=run: len(server.steps(run, "epoch_loss")), 3)
        eventually(lambda: bool(server.steps("resumed", "progress")), True)
        yield server


@pytest.fixture
def both(real_board, peer):
    return lambda route, **query: [server.get(route, **query) for server in (real_board, peer)]


def test_runs_and_environment(both):
    for route in ("data/runs", "data/logdir"):
        ours, theirs = both(route)
        assert ours == theirs
    ours, theirs = both("data/environment")
    assert ours.keys() == theirs.keys()
    ours, theirs = both("data/plugins_listing")
    assert {name: (about["enabled"], about.keys()) for name, about in ours.items()} == {
        name: (theirs[name]["enabled"], theirs[name].keys()) for name in ours
    }


@pytest.mark.parametrize("plugin", ["scalars", "histograms", "distributions", "images", "audio", "text", "pr_curves"])
def test_tags(both, plugin):
    ours, theirs = both(f"{PLUGIN}/{plugin}/tags")
    assert ours
    # Where no display name was logged, the Python loader sometimes gives the tag. The Rust one gives none, as we do.
    for tags in theirs.values() if plugin != "text" else []:
        for tag, about in tags.items():
            about["displayName"] = about["displayName"].removeprefix(tag)
    assert ours == theirs


@pytest.mark.parametrize("run", WRITERS)
def test_scalars_as_json_and_csv(both, real_board, peer, run):
    ours, theirs = both(f"{PLUGIN}/scalars/scalars", run=run, tag="loss")
    assert ours == theirs
    path = f"{PLUGIN}/scalars/scalars?run={run}&tag=loss&format=csv"
    ours, theirs = real_board.request(path), peer.request(path)
    assert (ours.body, ours.headers["content-type"]) == (theirs.body, theirs.headers["content-type"])


FIELDS = [("tag", "loss"), ("runs", "tf2"), ("runs", "torch"), ("runs", "absent")]
PARTS = "".join(f'--x\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n' for name, value in FIELDS)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("application/x-www-form-urlencoded", urlencode(FIELDS)),
        ("multipart/form-data; boundary=x", f"{PARTS}--x--\r\n"),
    ],
    ids=["urlencoded", "multipart"],
)
def test_multirun(real_board, peer, kind, form):
    request = (f"{PLUGIN}/scalars/scalars_multirun", form.encode(), {"Content-Type": kind})
    ours, theirs = (json.loads(server.request(*request).body) for server in (real_board, peer))
    assert ours.keys() == {"tf2", "torch"}
    assert ours == theirs


@pytest.mark.parametrize("run", WRITERS)
@pytest.mark.parametrize("plugin", ["histograms", "distributions"])
def test_histograms_and_distributions(both, plugin, run):
    ours, theirs = both(f"{PLUGIN}/{plugin}/{plugin}", run=run, tag="weights")
    assert len(ours) == 10
    for our_point, their_point in zip(ours, theirs, strict=True):
        assert our_point[:2] == their_point[:2]
        # TensorBoard rounds the older format's doubles to single precision.
        np.testing.assert_allclose(our_point[2], their_point[2], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("plugin", "single", "run", "tag", "sample"),
    [
        ("images", "individualImage", "torch", "picture", 0),
        ("images", "individualImage", "tf2", "picture", 1),
        ("audio", "individualAudio", "torch", "tone", 0),
        ("audio", "individualAudio", "tf2", "tone", 1),
    ],
)
def test_images_and_audio(real_board, peer, plugin, single, run, tag, sample):
    def samples(server):
        listed = server.get(f"{PLUGIN}/{plugin}/{plugin}", run=run, tag=tag, sample=sample)
        replies = [server.request(f"{PLUGIN}/{plugin}/{single}?{entry.pop('query')}") for entry in listed]
        return listed, [(reply.status, reply.headers["content-type"], reply.body) for reply in replies]

    assert samples(real_board)[0]
    assert samples(real_board) == samples(peer)


@pytest.mark.parametrize("markdown", ["true", "false"])
@pytest.mark.parametrize(("run", "tag"), [("torch", "notes/text_summary"), ("tf1", "notes"), ("tf2", "notes")])
def test_text(both, run, tag, markdown):
    ours, theirs = both(f"{PLUGIN}/text/text", run=run, tag=tag, markdown=markdown)
    assert ours
    assert ours == theirs


def test_pr_curves(both):
    ours, theirs = both(f"{PLUGIN}/pr_curves/pr_curves", run=["torch", "tensorboardx"], tag="spam")
    assert len(ours["torch"]) == 10
    assert ours == theirs


@pytest.mark.parametrize("query", ["run=torch", "run=torch&tag=absent", "run=absent&tag=loss"])
def test_bad_requests_get_the_same_status(real_board, peer, query):
    ours, theirs = (server.request(f"{PLUGIN}/scalars/scalars?{query}") for server in (real_board, peer))
    assert ours.status == theirs.status >= 400
    assert re.search("tag|run", ours.body.decode())
