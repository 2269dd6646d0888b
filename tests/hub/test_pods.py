"""The Kubernetes backend without a cluster: settings, names, and statuses that the tests' node cannot produce."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hub.hubs import own_environment
from lightkube.resources.batch_v1 import Job as KubernetesJob
from lightkube.resources.core_v1 import Pod
from sqlalchemy import select

from stepsight.hub.backends.kubernetes import pod_status
from stepsight.hub.backends.kubernetes.api import load_kubeconfig
from stepsight.hub.backends.kubernetes.jobs import KEPT_FOR_S, describe_job, record_jobs
from stepsight.hub.backends.kubernetes.names import HubIdentity, namespace_of
from stepsight.hub.config.kubernetes import DNS_LABEL, ClusterConfig
from stepsight.hub.config.loading import load_config
from stepsight.hub.db.database import Sqlite
from stepsight.hub.db.tables import Job, Workspace
from stepsight.hub.errors import HubError
from stepsight.hub.instances.mounts import job_mount_at
from stepsight.hub.instances.uris import clean_uri
from stepsight.model.errors import StepsightError

MANUAL = (Path(__file__).parents[2] / "docs/kubernetes.md").read_text()
DELETING = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def pod(state=None, metadata=None, **status):
    dashboard = {"name": "board", "image": "ours:1", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    status["containerStatuses"] = [{**dashboard, "name": "sidecar", "state": {"running": {}}}, dashboard]
    spec = {"containers": [{"name": "board", "image": "ours:1", "resources": {"limits": {"memory": "1536Mi"}}}]}
    return Pod.from_dict({"metadata": metadata or {}, "spec": spec, "status": status})


def disruption(reason, message=""):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}]


def pulling(message):
    return pod({"waiting": {"reason": "ErrImagePull", "message": message}})


@pytest.mark.parametrize(
    ("seen", "reason", "kind"),
    [
        (
            pod(
                phase="Failed",
                reason="Evicted",
                message="Low on: memory. ",
                conditions=disruption("TerminationByKubelet"),
            ),
            "Its node evicted it: Low on: memory.",
            "crash",
        ),
        (
            pod(phase="Failed", reason="Terminated", conditions=disruption("TerminationByKubelet", "Node shutdown")),
            "Its node ended it: Node shutdown.",
            "disrupted",
        ),
        (pod(metadata=DELETING, conditions=disruption("DeletionByTaintManager")), "node is unreachable", "disrupted"),
        (pod(phase="Failed", conditions=disruption("DeletionByPodGC")), "Its node is gone.", "disrupted"),
        (pod(phase="Failed", reason="OutOfcpu", message="a\x1b[2J\nb"), "(OutOfcpu): a\\x1b[2J b.", "crash"),
        (pod({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, DELETING), "its 1.5 GiB of memory", "crash"),
        (pod({"terminated": {"exitCode": 128, "reason": "StartError", "message": "no python"}}), "no python.", "crash"),
        (pod({"terminated": {"exitCode": 1, "message": "a\nNo module named b\n"}}), "1: No module named b.", "crash"),
        (pulling('failed to resolve reference "ours:1": not found'), "The image ours:1 is missing.", "hopeless"),
    ],
)
def test_an_ended_pod_gives_its_reason(seen, reason, kind):
    termination = pod_status.termination(seen)
    assert reason in termination.reason
    assert (termination.fatal, termination.disrupted) == (kind == "hopeless", kind == "disrupted")


def test_a_registry_outage_and_a_cancelled_disruption_do_not_end_a_pod():
    assert pod_status.termination(pod({"running": {}}, conditions=disruption("PreemptionByScheduler"))) is None
    assert pod_status.termination(waiting := pulling("dial tcp: i/o timeout")) is None
    assert pod_status.delay(waiting) == "Waiting for the image ours:1: dial tcp: i/o timeout."


def test_every_workspace_gets_a_valid_namespace_of_its_own():
    names = ["team", "Team", "TEAM", "a.b", "a_b", "a-b", "a-", "a", "7", "x" * 63, "x" * 62, "x" * 62 + "y"]
    for pattern in ("{workspace}", "p" * 20 + "{workspace}" + "s" * 20):
        spaces = {namespace_of(name, pattern) for name in names}
        assert len(spaces) == len(names)
        assert all(re.fullmatch(DNS_LABEL, one) for one in spaces)
    assert namespace_of("team", "ml-{workspace}") == "ml-team"
    assert f"`My_Team` is `{namespace_of('My_Team', '{workspace}')}`" in MANUAL
    assert all(re.fullmatch(DNS_LABEL, HubIdentity("0123abcd").priority_class(name, 9)) for name in names)


def job(*containers, uid="u", **status):
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("a", "b")]
    template = {"spec": {"containers": containers or [{"name": "train"}], "volumes": volumes}}
    metadata = {"name": uid, "uid": uid, "creationTimestamp": "2030-01-01T00:00:00Z"}
    return describe_job(
        KubernetesJob.from_dict({"metadata": metadata, "spec": {"template": template}, "status": status})
    )


def test_a_log_path_resolves_as_the_training_container_sees_it_or_not_at_all():
    mounts = [
        {"name": "a", "mountPath": "/out", "subPathExpr": "runs/$(RUN)"},
        {"name": "a", "mountPath": "/mine", "subPathExpr": "$(POD)"},
        {"name": "b", "mountPath": "/out/b", "subPath": "./x/"},
    ]
    env = [{"name": "RUN", "value": "r1"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    beside = [{"name": "b", "mountPath": path} for path in ("/out", "/out/tb", "/shared")]
    row = Job(**job({"name": "t", "volumeMounts": mounts, "env": env}, {"name": "s", "volumeMounts": beside}).fields)

    def resolved(path):
        mount, rest = job_mount_at(row, path)
        return mount["uri"], rest

    assert resolved("/out/tb") == ("pvc://a/runs/r1", "tb")
    assert resolved("/out/b/tb") == ("pvc://b/x", "tb")
    assert resolved("/shared") == ("pvc://b", "")
    with pytest.raises(HubError, match=r"\$\(POD\), which only its pods can resolve"):
        resolved("/mine/tb")


def test_a_job_that_leaves_the_cluster_stays_on_record_for_a_time(tmp_path):
    (database := Sqlite(tmp_path / "hub.db")).migrate()
    failed = [{"type": "Failed", "status": "True"}]
    first = {one.uid: one for one in (job(uid="p", active=1), job(uid="r", ready=1), job(uid="f", conditions=failed))}
    with database.write() as session:
        session.add(Workspace(id="w", name="w"))

        def record(jobs, before):
            record_jobs(session, "w", "north", jobs, before)
            return dict(session.execute(select(Job.name, Job.state)).all())

        assert record(first, None) == {"p": "pending", "r": "running", "f": "failed"}
        assert record({"p": first["p"]}, first) == {"p": "pending", "r": "lost", "f": "failed"}
        session.scalar(select(Job).filter_by(name="f")).lost_at -= KEPT_FOR_S + 1
        assert record({}, None) == {"p": "lost", "r": "lost"}
    database.close()


@pytest.mark.parametrize("uri", ["pvc://", "pvc:///logs", "pvc://Logs", "pvc://a b", "pvc://logs/a/../..", "pvc://-a"])
def test_a_bad_claim_is_refused(uri):
    with pytest.raises(HubError):
        clean_uri(uri)


def test_a_hub_of_local_dashboards_refuses_a_claim(hub, space):
    body = {"name": "claimed", "uri": "pvc://logs//a/"}
    assert "pvc://logs/a is a volume claim" in hub.admin.refused(422, "POST", f"{space.path}/datasets", body)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "kubernetes.image: must be an image's name, unless STEPSIGHT_HUB_IMAGE gives it"),
        ('image = "a"\nnamespace = "fixed"', "kubernetes.namespace: must be {workspace}"),
        ('image = "a"\npod_annotations = { "stepsight/revision" = "" }', "must not start with stepsight/"),
        ('image = "a"\npod_annotations = { "a b" = "" }', "must be an annotation's key"),
        ('image = "a"\nrun_as_user = 0', "kubernetes.run_as_user"),
        ('image = "a"\nclusters = [{ region = "x" }]', "kubernetes.clusters[0].region: 'x' is not among the regions"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, monkeypatch, text, message):
    monkeypatch.delenv("STEPSIGHT_HUB_IMAGE", raising=False)
    (path := tmp_path / "hub.toml").write_text(f"[kubernetes]\n{text}")
    with pytest.raises(StepsightError, match=re.escape(message)):
        load_config(path)


def test_the_manuals_settings_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSIGHT_HUB_IMAGE", "ours:1")
    for example in re.findall(r"```toml\n(.*?)```", MANUAL, re.S):
        (path := tmp_path / "hub.toml").write_text(example)
        assert load_config(path).kubernetes.image == "ours:1"


def kubeconfig(user="u", **cluster):
    contexts = [{"name": "c", "context": {"cluster": "c", "user": user}}]
    clusters = [{"name": "c", "cluster": {"server": "https://cluster.test", **cluster}}]
    users = [{"name": "u", "user": {"token": "a-secret"}}]
    return json.dumps({"current-context": "c", "contexts": contexts, "clusters": clusters, "users": users}).encode()


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"token: [a-secret", b"\xff\xfe\x00", b"[]", b"clusters: 3"),
        *(kubeconfig(user="absent"), kubeconfig(user=None)),
        *(kubeconfig(**{"certificate-authority": "absent"}), kubeconfig(**{"certificate-authority-data": "AAAA"})),
        *(kubeconfig(server="https://a:b"), kubeconfig(server="cluster.test")),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    (path := tmp_path / "config").write_bytes(content)
    with pytest.raises(StepsightError, match=f"Cannot use {path} for the region north") as refusal:
        load_kubeconfig(ClusterConfig(region="north", kubeconfig=str(path)))
    assert "a-secret" not in str(refusal.value)


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "hub.toml").write_text('kubernetes.image = "a"')
    code = "import sys; sys.modules['lightkube'] = None; from stepsight.cli.main import main; main()"
    command = [sys.executable, "-c", code, "hub", "serve", "--port=0", "--data-dir", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=own_environment(), timeout=60)
    assert (done.returncode, "pip install '.[kubernetes]'" in done.stderr) == (2, True), done.stderr
