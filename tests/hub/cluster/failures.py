"""Each way in which a cluster rejects or ends a pod, caused for real."""

from pathlib import Path

from board.launching import eventually
from hub.cluster.hubs import SMALL, claim, evict, names_in, pod, pods_of, training, wait_for_reason
from hub.hubs import dashboards_of


def test_the_reason_says_why_a_pod_does_not_start(hub, space, cluster):
    cluster.apply(*claim(space.name, "broken", space.folder / "no-such-folder"))
    (space.folder.parent / "closed").mkdir(mode=0o700)
    for name, uri in (("absent", "pvc://absent"), ("broken", "pvc://broken"), ("closed", "pvc://logs/closed")):
        hub.admin.do("POST", f"{space.path}/datasets", {"name": name, "uri": uri})
        space.create(name, mounts=[{"type": "dataset", "dataset": name}], resources=SMALL)
    space.create("huge", resources={"type": "pay_as_you_go", "instance_type": "huge"})
    assert (
        space.wait("absent", "failed")["reason"] == f"There is no volume claim 'absent' in the namespace {space.name}."
    )
    assert space.wait("closed", "failed")["reason"].startswith("The pod's user, 65532, may not read /claims/0/logs.")
    huge = wait_for_reason(space, "huge", "Insufficient cpu")
    assert (huge["status"], huge["reason"]) == (
        "starting",
        "Waiting for a node, as its pod is unschedulable: 0/1 nodes are available: 1 Insufficient cpu.",
    )

    cluster.kubectl("create", "quota", "-n", space.name, "theirs", "--hard=pods=0")
    space.create(resources=SMALL)
    assert "theirs, requested: pods=1" in wait_for_reason(space, "board", "Waiting for room in a quota")["reason"]
    cluster.kubectl("delete", "quota", "-n", space.name, "theirs")
    assert space.wait("board", "running")["reason"] is None

    limits = {"limits": [{"type": "Container", "max": {"memory": "128Mi"}}]}
    metadata = {"name": "theirs", "namespace": space.name}
    cluster.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits})
    space.create("refused", resources=SMALL)
    assert "maximum memory usage per Container is 128Mi" in space.wait("refused", "failed")["reason"]
    assert "no-such-folder" in wait_for_reason(space, "broken", "Waiting for its node: MountVolume")["reason"]
    space.clear()
    eventually(lambda: names_in(space, "pods"), [])


def test_a_pod_that_is_ended_from_outside_says_how_and_comes_back(hub, space, cluster):
    instance = space.run(resources={**SMALL, "vcpus": 1})

    def name():
        (only,) = pods_of(space, instance)
        return only["metadata"]["name"]

    def comes_back():
        assert space.wait("board", "running")["started_at"] == instance["started_at"]
        assert space.steps() == list(range(10))

    cluster.kubectl("delete", "pod", "-n", space.name, name(), "--wait=false")
    wait_for_reason(space, "board", "Its pod was deleted.")
    comes_back()

    evict(space, name())
    wait_for_reason(space, "board", "It was evicted, as happens when its node is drained.")
    comes_back()

    # Training of the usual priority needs the whole node. The dashboard gives way, and then cannot take the place back.
    (node,) = cluster.items("nodes", "")
    cluster.apply(pod(space.name, "training", training(cpu=node["status"]["allocatable"]["cpu"])))
    waiting = wait_for_reason(space, "board", "Insufficient cpu")["reason"]
    assert waiting.startswith("It was preempted, to make room for a pod of higher priority. Waiting for a node")
    assert "training" in names_in(space, "pods")
    cluster.kubectl("delete", "pod", "-n", space.name, "training")
    comes_back()

    # The kernel kills the dashboard when something else in its container takes the memory.
    Path(f"/proc/{dashboards_of(instance)[0].pid}/oom_score_adj").write_text("1000")
    cluster.kubectl("exec", "-n", space.name, name(), "--", "python", "-S", "-c", "b'x' * (400 << 20)", may_fail=True)
    reason = wait_for_reason(space, "board", "Trying again")["reason"]
    assert reason == "It ran out of its 0.25 GiB of memory. Trying again after 1 s (try 2 of 5)."
    log = hub.admin.get(f"{space.instances}/board/logs")["text"]
    assert all(words in log for words in ("deleted", "evicted", "preempted", "ran out of"))
