"""A real Kubernetes, in user, network, process, mount and cgroup namespaces of its own. It changes nothing outside."""

import contextlib
import ctypes
import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hub.cluster.images import BUSYBOX, PROJECT, write_images

HERE = Path(__file__).parent
TOOLS = Path(os.environ.get("STEPSIGHT_KUBERNETES", "/opt/stepsight-kubernetes"))
CGROUPS = Path("/sys/fs/cgroup")
HOST_ID = 200_000
NODE_ADDRESS, SERVER = "10.77.0.1", "https://10.96.0.1"
HUB_ACCOUNT = "system:serviceaccount:stepsight:stepsight-hub"
CLONE_NEWNET = 0x40000000

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "{folder}/tools/debian/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""
POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupDriver": "cgroupfs",
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    **dict.fromkeys(("failSwapOn", "failCgroupV1", "makeIPTablesUtilChains", "localStorageCapacityIsolation"), False),
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": [HUB_ACCOUNT], "omitStages": ["ResponseStarted", "ResponseComplete"]}],
}


def skip_reason() -> str | None:
    """Why no cluster can run here, if none can."""
    if not (TOOLS / "debian/usr/bin/containerd").exists():
        return f"needs Kubernetes and containerd in {TOOLS}; .ci/kubernetes installs them"
    if os.geteuid() != 0:
        return "needs root, to give the node its cgroups and user ids"
    if not (CGROUPS / "memory/memory.limit_in_bytes").exists() or not os.access(CGROUPS / "memory", os.W_OK):
        return "needs cgroups of version 1 that it may write to"
    if missing := [tool for tool in ("ip", "unshare") if not shutil.which(tool)]:
        return f"needs `{missing[0]}` on PATH"
    return None


class Cluster:
    def __init__(self, folder: Path, process: subprocess.Popen) -> None:
        self.folder, self._process = folder, process
        self.admin_config = folder / "admin.json"

    def kubectl(self, *words: object, given: object = None, may_fail: bool = False) -> str:
        command = [TOOLS / "bin/kubectl", f"--kubeconfig={self.admin_config}", f"--cache-dir={self.folder}/cache"]
        text = given if isinstance(given, str) else json.dumps(given)
        done = subprocess.run([*command, *map(str, words)], input=text, capture_output=True, text=True, timeout=120)
        assert may_fail or done.returncode == 0, done.stderr
        assert "Warning: would violate" not in done.stderr, done.stderr
        return done.stdout

    def apply(self, *objects: dict[str, Any]) -> None:
        self.kubectl("apply", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": objects})

    def items(self, kind: str, namespace: str, *more: str) -> list[dict[str, Any]]:
        return json.loads(self.kubectl("get", kind, "-n", namespace, "-o", "json", *more))["items"]

    def grant_shipped_rights(self) -> None:
        self.kubectl("apply", "-k", PROJECT / "deploy/access")
        self.hub_token = self.kubectl("create", "token", "-n", "stepsight", "stepsight-hub", "--duration=4h").strip()
        self.hub_config = write_kubeconfig(self.folder / "hub.json", self.hub_token)

    def prepare_namespace(self, name: str, *contents: dict[str, Any]) -> None:
        """What docs/kubernetes.md has the operator do for a workspace."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "stepsight-workspace"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "stepsight", "namespace": name},
                "roleRef": role,
                "subjects": [{"kind": "ServiceAccount", "name": "stepsight-hub", "namespace": "stepsight"}],
            },
            *contents,
        )

    def hub_calls(self, skipping: int = 0) -> list[dict[str, Any]]:
        """Every request of the hub's account, as the API server itself recorded it."""
        whole_lines = (self.folder / "audit.log").read_text().rpartition("\n")[0]
        return [json.loads(line) for line in whole_lines.splitlines()[skipping:]]

    def wait(self, done, what: str, seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            if self._process.poll() is not None or time.monotonic() > deadline:
                tails = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in sorted(self.folder.glob("*.log")))
                raise RuntimeError("\n".join((f"The cluster never had {what}.", *tails)))
            time.sleep(0.2)


def write_kubeconfig(path: Path, token: str, server: str = SERVER) -> Path:
    authority = str(path.parent / "certs/apiserver.crt")
    content = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    path.write_text(json.dumps(content))
    return path


@contextlib.contextmanager
def running_cluster(*, node: bool, image_cache: Path | None = None) -> Iterator[Cluster]:
    """While it runs, this thread and its child processes are in the cluster's network, which has no route out."""
    with contextlib.ExitStack() as cleanup:
        # Not under pytest's folder, which the node's user may not enter.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stepsight-cluster-", dir="/tmp")))
        _write_settings(folder)
        command = [sys.executable, "-I", HERE / "confine.py", str(HOST_ID), *_make_cgroups(folder.name, cleanup), "--"]
        command += ["unshare", "-nmCuipf", "--kill-child", "--mount-proc", "sh", "init.sh", TOOLS]
        log = cleanup.enter_context((folder / "init.log").open("w"))
        process = subprocess.Popen(
            [*command, "node" if node else "no-node"],
            cwd=folder,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder)},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        cluster = Cluster(folder, process)
        if node:
            _provide_images(folder / "images.tar", image_cache or folder)
        cluster.wait((folder / "started").exists, "its programs running")
        cleanup.enter_context(_in_network_of(process.pid))
        cluster.grant_shipped_rights()
        if node:
            cluster.wait(lambda: " Ready " in cluster.kubectl("get", "nodes"), "a node")
            # A controller normally removes the taint, but it would also evict pods from a node that is slow under load.
            cluster.kubectl("patch", "node", "node", "-p", '{"spec": {"taints": null}}')
        yield cluster


def _provide_images(target: Path, cache: Path) -> None:
    """The first cluster that needs the images builds them into `cache`. Any other waits for it."""
    with (cache / "images.lock").open("w") as lock, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (built := cache / "built-images.tar").exists():
            write_images(built, TOOLS / "debian/bin/busybox", Path(scratch))
    try:
        target.hardlink_to(built)
    except OSError:  # The cache is on another file system.
        Path(shutil.copy(built, target.with_suffix(".draft"))).rename(target)


def _write_settings(folder: Path) -> None:
    token = secrets.token_hex(16)
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (folder / "cni").mkdir()
    write_kubeconfig(folder / "admin.json", token)
    for name, text in {
        "init.sh": (HERE / "init.sh").read_text(),
        "tokens.csv": f"{token},admin,1,system:masters\n",
        "accounts.key": key.decode(),
        "audit.json": json.dumps(AUDIT),
        "containerd.toml": CONTAINERD.format(sandbox=BUSYBOX, folder=folder),
        "cni/pods.conflist": json.dumps(POD_NETWORK),
        "kubelet.json": json.dumps(KUBELET),
    }.items():
        (folder / name).write_text(text)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, HOST_ID, HOST_ID)


def _make_cgroups(name: str, cleanup: contextlib.ExitStack) -> list[Path]:
    """Creates a child group in each hierarchy, which the node sees as the root."""
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if not controllers:
            continue
        hierarchy = CGROUPS / controllers.removeprefix("name=")
        # In a container, the mount may show only our own part of the hierarchy.
        parent = inner if (inner := hierarchy / own.lstrip("/")).is_dir() else hierarchy
        (group := parent / name).mkdir()
        cleanup.callback(_remove_cgroup, group)
        for inherited in ("cpuset.cpus", "cpuset.mems") if "cpuset" in controllers else ():
            (group / inherited).write_text((parent / inherited).read_text())
        for path in (group, *group.iterdir()):
            os.chown(path, HOST_ID, HOST_ID)
        made.append(group)
    return made


def _remove_cgroup(group: Path) -> None:
    deadline = time.monotonic() + 60
    while group.exists():
        assert time.monotonic() < deadline, f"{group} still holds processes"
        for folder, _, _ in os.walk(group, topdown=False):
            try:
                Path(folder).rmdir()
            except OSError:
                time.sleep(0.02)


@contextlib.contextmanager
def _in_network_of(pid: int) -> Iterator[None]:
    def enter(namespace) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")

    with Path("/proc/thread-self/ns/net").open() as ours, Path(f"/proc/{pid}/ns/net").open() as theirs:
        enter(theirs)
        try:
            yield
        finally:
            enter(ours)
