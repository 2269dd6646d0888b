"""The hub restarts, shares its cluster with another hub, and faces a failing API server."""

import time

import pytest
from board.launching import eventually
from hub.cluster.cluster import write_kubeconfig
from hub.cluster.faults import running_fault_proxy
from hub.cluster.hubs import SMALL, ClusterHub, kubernetes_table, names_in, pod, pods_of, training, wait_for_reason
from hub.cluster.images import IMAGE
from hub.hubs import SampleWorkspace, dashboards_of
from hub.postgres import free_port


@pytest.fixture
def fault_proxy(cluster):
    with running_fault_proxy(cluster) as running:
        yield running


@pytest.fixture
def other_hub(cluster, fault_proxy, tmp_path):
    """A second hub, which reaches the cluster through the fault proxy. Its region `far` never answers."""
    access = write_kubeconfig(cluster.folder / "middle.json", cluster.hub_token, fault_proxy.url)
    far = write_kubeconfig(cluster.folder / "far.json", "none", f"http://127.0.0.1:{free_port()}")
    config = 'regions = [{ name = "local" }, { name = "far" }]'
    config += kubernetes_table(access, f'{{ region = "far", kubeconfig = "{far}" }}')
    with ClusterHub(tmp_path, cluster, config) as running:
        running.start()
        yield running


def test_an_outage_a_restart_throttling_and_an_expired_watch_lose_no_dashboard(other_hub, fault_proxy, cluster):
    space = SampleWorkspace(other_hub)
    fault_proxy.lose_answers_to = {"pods", "secrets"}
    kept, unwanted = space.create(resources=SMALL), space.create("unwanted", resources=SMALL)
    eventually(space.statuses, {"board": "running", "unwanted": "running"})
    assert (fault_proxy.lose_answers_to, len(names_in(space, "pods"))) == (set(), 2)
    dashboards = dashboards_of(kept)
    space.create("far", region="far")
    wait_for_reason(space, "far", "Waiting for the cluster of the region far: ")
    other_hub.admin.do("DELETE", f"{space.instances}/far")
    # The hub will die between this pod and its Secret.
    fault_proxy.failing = {"secrets"}
    space.create("cut", resources=SMALL)
    wait_for_reason(space, "cut", "No secrets today")

    fault_proxy.mode, fault_proxy.failing = "down", set()
    space.act("stop", "unwanted")
    eventually(lambda: "Waiting for the cluster" in (space.state("unwanted")["warning"] or ""), True)
    assert (space.state()["status"], space.runs()) == ("running", ["train"])
    other_hub.kill()
    other_hub.start()
    space.create("new", resources=SMALL)
    wait_for_reason(space, "new", "Waiting for the cluster of the region local: ")
    assert space.statuses() == {"board": "running", "unwanted": "stopping", "cut": "starting", "new": "starting"}
    assert (space.runs(), len(dashboards_of(unwanted))) == (["train"], 1)

    fault_proxy.mode = "throttling"
    wait_for_reason(space, "new", "which throttles the hub")
    refused, since = fault_proxy.refused, time.monotonic()
    time.sleep(2)
    assert fault_proxy.refused - refused <= (time.monotonic() - since) / 2 + 1
    fault_proxy.mode = "open"
    eventually(space.statuses, {"board": "running", "unwanted": "stopped", "cut": "running", "new": "running"}, 60)
    assert (dashboards_of(kept), dashboards_of(unwanted), space.state()["warning"]) == (dashboards, [], None)

    # The watch never reports this deletion.
    fault_proxy.mode = "deaf"
    cluster.kubectl("delete", "pod", "-n", space.name, pods_of(space, kept)[0]["metadata"]["name"])
    time.sleep(0.3)
    fault_proxy.mode = "expiring"
    wait_for_reason(space, "board", "Its pod was deleted.")
    fault_proxy.mode = "open"
    space.clear()
    eventually(lambda: names_in(space, "pods"), [])


def test_only_a_hubs_own_leftovers_are_removed_and_an_upgrade_replaces_its_pods(space, other_hub, cluster):
    """Two hubs have a workspace of one name, and so share a namespace."""
    same_name = SampleWorkspace(other_hub, space.name)
    neighbour, instance = space.create(resources=SMALL), same_name.run(resources=SMALL)
    space.wait("board", "running")
    neighbours = dashboards_of(neighbour)
    (made,) = pods_of(same_name, instance)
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
    assert (same_name.state()["started_at"], same_name.runs()) == (instance["started_at"], ["train"])

    other_hub.stop()
    config = other_hub.data / "hub.toml"
    config.write_text(config.read_text().replace(IMAGE, "localhost/absent:1"))
    other_hub.start()
    assert same_name.wait("board", "failed")["reason"].startswith("The image localhost/absent:1 is missing.")
    policies = names_in(space, "networkpolicies")
    same_name.clear()
    other_hub.admin.do("DELETE", same_name.path)
    other_hub.kill()
    other_hub.start()
    others = [name for name in policies if labels["stepsight/hub"] not in name]
    eventually(lambda: names_in(space, "networkpolicies"), others)
    assert others
    assert dashboards_of(neighbour) == neighbours
    cluster.kubectl("delete", "pod", "-n", space.name, "a-copy-for-debugging", "training")
