"""The hub restarts, shares its cluster with another, and gets bad service from the API server."""

import time

import pytest
from board.launching import eventually
from hub.cluster.cluster import write_kubeconfig
from hub.cluster.faults import running_middle
from hub.cluster.hubs import SMALL, ClusterHub, kubernetes_table, names_in, pod, pods_of, reason_once, training
from hub.cluster.images import IMAGE
from hub.hubs import Space, boards_of
from hub.postgres import free_port


@pytest.fixture
def middle(cluster):
    with running_middle(cluster) as running:
        yield running


@pytest.fixture
def other_hub(cluster, middle, tmp_path):
    """It reaches the cluster through `middle`. That of its second region never answers."""
    access = write_kubeconfig(cluster.folder / "middle.json", cluster.hub_token, middle.url)
    far = write_kubeconfig(cluster.folder / "far.json", "none", f"http://127.0.0.1:{free_port()}")
    config = 'regions = [{ name = "local" }, { name = "far" }]'
    config += kubernetes_table(access, f'{{ region = "far", kubeconfig = "{far}" }}')
    with ClusterHub(tmp_path, cluster, config) as running:
        running.start()
        yield running


def test_an_outage_a_restart_throttling_and_an_expired_watch_lose_no_board(other_hub, middle, cluster):
    space = Space(other_hub)
    middle.lose_answers_to = {"pods", "secrets"}
    kept, unwanted = space.create(resources=SMALL), space.create("unwanted", resources=SMALL)
    eventually(space.statuses, {"board": "running", "unwanted": "running"})
    assert (middle.lose_answers_to, len(names_in(space, "pods"))) == (set(), 2)
    boards = boards_of(kept)
    space.create("far", region="far")
    reason_once(space, "far", "Waiting for the cluster of the region far: ")
    other_hub.admin.do("DELETE", f"{space.instances}/far")
    # The hub will die between this pod and its Secret.
    middle.failing = {"secrets"}
    space.create("cut", resources=SMALL)
    reason_once(space, "cut", "No secrets today")

    middle.mode, middle.failing = "down", set()
    space.act("stop", "unwanted")
    eventually(lambda: "Waiting for the cluster" in (space.state("unwanted")["warning"] or ""), True)
    assert (space.state()["status"], space.runs()) == ("running", ["train"])
    other_hub.kill()
    other_hub.start()
    space.create("new", resources=SMALL)
    reason_once(space, "new", "Waiting for the cluster of the region local: ")
    assert space.statuses() == {"board": "running", "unwanted": "stopping", "cut": "starting", "new": "starting"}
    assert (space.runs(), len(boards_of(unwanted))) == (["train"], 1)

    middle.mode = "throttling"
    reason_once(space, "new", "which throttles the hub")
    refused, since = middle.refused, time.monotonic()
    time.sleep(2)
    assert middle.refused - refused <= (time.monotonic() - since) / 2 + 1
    middle.mode = "open"
    eventually(space.statuses, {"board": "running", "unwanted": "stopped", "cut": "running", "new": "running"}, 60)
    assert (boards_of(kept), boards_of(unwanted), space.state()["warning"]) == (boards, [], None)

    # No event ever tells of this deletion.
    middle.mode = "deaf"
    cluster.kubectl("delete", "pod", "-n", space.name, pods_of(space, kept)[0]["metadata"]["name"])
    time.sleep(0.3)
    middle.mode = "expiring"
    reason_once(space, "board", "Its pod was deleted.")
    middle.mode = "open"
    space.clear()
    eventually(lambda: names_in(space, "pods"), [])


def test_only_a_hubs_own_leftovers_are_removed_and_an_upgrade_replaces_its_pods(space, other_hub, cluster):
    """Two hubs have a workspace of one name, and so share a namespace."""
    twin = Space(other_hub, space.name)
    neighbour, instance = space.create(resources=SMALL), twin.run(resources=SMALL)
    space.wait("board", "running")
    neighbours = boards_of(neighbour)
    (made,) = pods_of(twin, instance)
    labels = made["metadata"]["labels"]
    other_hub.stop()
    before = names_in(space, "pods")
    cluster.apply(
        pod(space.name, "stepsight-board-0-1", training(), labels | {"stepsight/instance": "board-0"}),
        pod(space.name, "a-copy-for-debugging", training(), labels),
        pod(space.name, "training", training()),
    )
    other_hub.start()
    eventually(lambda: names_in(space, "pods"), sorted([*before, "a-copy-for-debugging", "training"]))
    assert (twin.state()["started_at"], twin.runs()) == (instance["started_at"], ["train"])

    other_hub.stop()
    config = other_hub.data / "hub.toml"
    config.write_text(config.read_text().replace(IMAGE, "localhost/absent:1"))
    other_hub.start()
    assert twin.wait("board", "failed")["reason"].startswith("The image localhost/absent:1 is missing.")
    policies = names_in(space, "networkpolicies")
    twin.clear()
    other_hub.admin.do("DELETE", twin.path)
    other_hub.kill()
    other_hub.start()
    others = [name for name in policies if labels["stepsight/hub"] not in name]
    eventually(lambda: names_in(space, "networkpolicies"), others)
    assert others
    assert boards_of(neighbour) == neighbours
    cluster.kubectl("delete", "pod", "-n", space.name, "a-copy-for-debugging", "training")
