"""The objects that the hub creates in a cluster, and how they behave on a real node."""

import json
import re
from datetime import datetime

import httpx
import pytest
from board.launching import eventually
from hub.cluster.cluster import NODE_ADDRESS
from hub.cluster.hubs import SMALL, names_in, pod, pods_of, training, wait_for_reason
from hub.hubs import SampleWorkspace
from runs.events import FILE, scalars, write

INSPECT_POD = """
import json, os
folder = "/claims/0/logs"
print(json.dumps(dict(
    files=os.listdir(folder),
    writable=[path for path in ("/", folder, "/tmp") if not os.statvfs(path).f_flag & os.ST_RDONLY],
    token=os.path.exists("/var/run/secrets"),
    user=os.getuid(),
)))
"""


def test_a_pod_from_our_wheel_is_confined_serves_a_claim_and_leaves_nothing(hub, space, cluster):
    (space.folder.parent / "beside-the-dataset").touch()
    instance = space.run(resources={**SMALL, "type": "quota", "pool": "Lab_1", "priority": 7})
    assert space.steps() == list(range(10))
    (made,) = pods_of(space, instance)
    name, (container,) = made["metadata"]["name"], made["spec"]["containers"]
    assert container["resources"] == dict.fromkeys(("limits", "requests"), {"cpu": "500m", "memory": "256Mi"})  # noqa: RUF024
    assert made["metadata"]["annotations"]["example.test/volumes"] == "true"
    assert (made["spec"]["priority"], made["spec"]["preemptionPolicy"]) == (-3, "Never")
    inside = json.loads(cluster.kubectl("exec", "-n", space.name, name, "--", "python", "-S", "-c", INSPECT_POD))
    assert inside == {"files": ["exp"], "writable": ["/tmp"], "token": False, "user": 65532}
    for headers in ({}, {"Authorization": f"Bearer {hub.admin.token}"}):
        direct = httpx.get(f"http://{made['status']['podIP']}:6006/data/runs", headers=headers, trust_env=False)
        assert direct.status_code == 401
    eventually(lambda: pods_of(space, instance)[0]["status"]["containerStatuses"][0]["ready"], True)
    assert name in hub.admin.get(f"{space.instances}/board/logs")["text"]
    assert len(names_in(space, "secrets")) == 1

    # The quota stops a pod that the hub's own admission should never have let through, and no other.
    spec = training(cpu="600m")
    cluster.kubectl("create", "--dry-run=server", "-f", "-", given=pod(space.name, "other", spec))
    with pytest.raises(AssertionError, match="exceeded quota"):
        cluster.apply(pod(space.name, "excess", spec | {"priorityClassName": made["spec"]["priorityClassName"]}))

    space.change(auto_stop={"after_seconds": 1})
    assert space.wait("board", "stopped")["reason"] == "Auto-stopped after running for 1 second."
    assert names_in(space, "pods") == []
    space.clear()
    hub.admin.do("DELETE", space.path)
    eventually(lambda: names_in(space, "secrets,resourcequotas,networkpolicies"), [])
    assert names_in(space, "persistentvolumeclaims") == ["logs"]
    hub.admin.do("POST", "workspaces", {"name": space.name})


def test_bucket_keys_come_from_a_secret_and_security_groups_become_policies(hub, space, cluster, minio):
    minio.bucket.put(f"{space.name}/train/{FILE}", scalars(range(4)))
    place = {"type": "object_store", "uri": f"s3://logs/{space.name}"}
    keys = {"access_key_id": minio.key, "secret_access_key": minio.secret}
    assert "never given the hub's own identity" in space.refused(422, mounts=[place])
    space.create("wrong", mounts=[{**place, "credentials": {**keys, "secret_access_key": "wrong"}}], resources=SMALL)
    instance = space.run(
        mounts=[{**place, "credentials": keys}],
        resources={"type": "pay_as_you_go", "instance_type": "small"},
        network={"name": "lab", "subnet": "a", "security_group": "storage"},
    )
    eventually(space.steps, list(range(4)))
    assert space.wait("wrong", "failed")["reason"] == f"Cannot read {place['uri']}: the secret key is wrong."
    (made,) = pods_of(space, instance)
    assert minio.secret not in json.dumps(made)

    def policies():
        specs = [policy["spec"] for policy in cluster.items("networkpolicies", space.name)]
        return [
            spec for spec in specs if spec["podSelector"]["matchLabels"].items() <= made["metadata"]["labels"].items()
        ]

    closed, opened = policies()
    (way_in,) = closed["ingress"]
    assert (closed["policyTypes"], "egress" in closed) == (["Ingress", "Egress"], False)
    assert [peer["podSelector"]["matchLabels"] for peer in way_in["from"]] == [
        {"app.kubernetes.io/name": "stepsight-hub"}
    ]
    rule = {"to": [{"ipBlock": {"cidr": f"{NODE_ADDRESS}/32"}}], "ports": [{"port": minio.port, "protocol": "TCP"}]}
    assert opened["egress"][1:] == [rule]

    config = (hub.data / "hub.toml").read_text()
    try:
        hub.reconfigure(config.replace(f"ports = [{minio.port}]", "ports = [1]"))
        assert "has no rule that allows" in space.wait("board", "failed")["reason"]
        eventually(lambda: policies()[1]["egress"][1]["ports"][0]["port"], 1)
    finally:
        hub.reconfigure(config)


def test_a_job_of_the_cluster_shows_up_and_its_log_path_resolves_through_its_mounts(hub, space, cluster):
    write(space.folder.parent / "seed", scalars(range(5)))
    mounts = [
        {"name": "logs", "mountPath": "/seed", "subPath": "seed"},
        {"name": "logs", "mountPath": "/output/", "subPath": "jobs/resnet"},
        {"name": "scratch", "mountPath": "/output/tmp"},
    ]
    script = "mkdir -p /output/tb/train && cp /seed/* /output/tb/train"
    spec = training(script, cpu="200m", volumeMounts=mounts, env=[{"name": "KEY", "value": "a-secret"}])
    spec["volumes"] = [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}, {"name": "scratch"}]
    metadata = {"name": "resnet", "namespace": space.name}
    cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": spec}}})

    def jobs():
        return hub.admin.get(f"{space.path}/jobs")["items"]

    eventually(lambda: [(job["name"], job["from_cluster"]) for job in jobs()], [("resnet", True)])
    path = f"{space.path}/jobs/{jobs()[0]['id']}"
    mount = {"type": "job", "job": jobs()[0]["id"]}
    assert "not a persistent volume claim" in space.refused(422, mounts=[{**mount, "path": "/output/tmp/tb"}])
    assert "/seed, /output." in space.refused(422, mounts=[{**mount, "path": "/elsewhere"}])
    space.run(mounts=[{**mount, "path": "/output/tb"}], by=space.member("developer"))
    eventually(lambda: jobs()[0]["state"], "succeeded")
    eventually(lambda: space.runs() and space.steps(), list(range(5)))
    job = hub.admin.get(path)
    assert (job["command"][-1], job["host"]) == (script, f"{space.name}/resnet")
    assert datetime.fromisoformat(job["ended_at"]) >= datetime.fromisoformat(job["created_at"])
    assert "a-secret" not in hub.stored()
    assert "alone reports" in hub.admin.refused(409, "PATCH", path, {"state": "failed"})
    space.member("developer").refused(403, "DELETE", path)
    assert "Delete it there first" in hub.admin.refused(409, "DELETE", path)

    cluster.kubectl("delete", "job", "-n", space.name, "resnet")
    eventually(lambda: "Instances still mount it" in hub.admin.refused(409, "DELETE", path), True)
    assert (hub.admin.get(path)["state"], space.runs()) == ("succeeded", ["train"])


def test_a_workspace_of_any_name_waits_for_its_namespace_and_says_which(hub, monkeypatch, tmp_path):
    with monkeypatch.context() as unprepared:
        unprepared.setattr(hub, "new_storage", lambda name: (tmp_path, "pvc://logs"))
        space = SampleWorkspace(hub, "Late_Team")
    folder = {"name": "folder", "uri": hub.root.as_uri()}
    assert "Name a volume claim" in hub.admin.refused(422, "POST", f"{space.path}/datasets", folder)
    for name in ("board", "unwanted"):
        space.create(name)
    reason = wait_for_reason(space, "board", "Waiting for access to the namespace late-team-")["reason"]
    space.act("stop", "unwanted")
    space.wait("unwanted", "stopped")
    volume = hub.new_storage(re.search(r"late-team-\w+", reason)[0])[0].parent
    write(volume / "exp/late", scalars(range(2)))
    space.wait("board", "running")
    assert space.runs() == ["late"]
    space.clear()
