"""Datasets and jobs, and the paths that must not leave them."""

import shlex
import time

import pytest
from board.launching import eventually
from hub.hubs import SampleWorkspace
from runs.events import scalars, write

from stepsight.hub.instances.log_paths import named_log_paths

CONFIG = """
[[regions]]
name = "north"

[[regions]]
name = "south"
job_dashboards = false

[[regions]]
name = "west"

[local]
sandbox = "off"
"""


@pytest.fixture(scope="module")
def config():
    """Without the sandbox, which would hide a fault in the hub's and the board's own checks."""
    return CONFIG


@pytest.fixture
def outside(tmp_path):
    write(tmp_path / "secret", scalars(range(3)))
    return tmp_path


def mount(path, dataset="logs", **more):
    return {"type": "dataset", "dataset": dataset, "path": path, **more}


def test_one_mount_names_runs_as_logdir_does_and_several_prefix_them(space):
    write(space.folder / "other/val", scalars(range(3)))
    space.run(mounts=[mount("./exp/")])
    assert space.runs() == ["train"]
    space.change(mounts=[mount("exp"), mount("other"), mount("exp/train", name="mine")])
    space.wait("board", "running")
    assert space.runs() == ["logs-exp/train", "logs-other/val", "mine/."]
    assert "same name" in space.refused(422, mounts=[mount("exp", name="a"), mount("other", name="a")])


@pytest.mark.parametrize("path", ["..", "exp/../..", "../space1", "/etc", "a\0b", "a\nb", "x" * 300, "s3://b/p"])
def test_bad_summary_paths_are_refused(space, path):
    space.refused(422, mounts=[mount(path)])
    assert space.statuses() == {}


def test_a_dataset_must_be_a_folder_under_a_mount_root(hub, space, outside):
    def refusal(uri):
        return hub.admin.refused(422, "POST", f"{space.path}/datasets", {"name": "new", "uri": uri})

    (hub.root / "way-out").symlink_to(outside)
    (sibling := hub.root.with_name("root-too")).mkdir()
    for folder in (outside, outside / "absent", hub.root / "way-out", sibling, hub.data):
        assert "outside the admin's mount roots" in refusal(folder.as_uri())
    assert "'..'" in refusal(f"file://{hub.root}/../data")
    assert "'..'" in refusal(f"file://{hub.root}/%2e%2e/data")
    assert "control characters" in refusal(f"file://{hub.root}/%00")
    assert "No such file" in refusal((hub.root / "absent").as_uri())
    assert "must look like" in refusal("https://logs.test/a")


def test_a_mount_root_may_hold_the_data_folder_which_stays_out_of_reach(hub, space):
    write(hub.data / "logs", scalars(range(2)))
    hub.reconfigure(f'mount_roots = ["{hub.data}"]\n{CONFIG}')
    hub.admin.do("POST", f"{space.path}/datasets", {"name": "inside", "uri": str(hub.data / "logs")})
    own = hub.admin.refused(422, "POST", f"{space.path}/datasets", {"name": "own", "uri": str(hub.data)})
    assert "own data folder" in own
    space.run(mounts=[mount("", "inside")])
    hub.reconfigure(CONFIG)
    assert "outside the admin's mount roots" in space.wait("board", "failed")["reason"]


def test_folders_may_have_any_printable_name(hub, space):
    write(folder := space.folder / "my logs, 100% é#1?", scalars(range(2)))
    for name, uri in (("encoded", folder.as_uri()), ("typed", f"file://{folder}"), ("bare", str(folder))):
        assert hub.admin.do("POST", f"{space.path}/datasets", {"name": name, "uri": uri})["uri"] == f"file://{folder}"
    space.run(mounts=[mount("", "typed")])
    assert space.steps(run=".") == [0, 1]


def test_no_link_leads_out_of_a_dataset(space, outside):
    neighbour = SampleWorkspace(space.hub).folder
    (space.folder / "out").symlink_to(neighbour)
    assert "symbolic link" in space.refused(422, mounts=[mount("out/exp")])
    (space.folder / "exp/linked-run").symlink_to(outside / "secret")
    (space.folder / "exp/train/events.out.tfevents.2.link").symlink_to(write(outside, scalars([77])))
    write(space.folder / "elsewhere", scalars(range(2)))
    (space.folder / "exp/inside").symlink_to(space.folder / "elsewhere")
    space.run()
    assert space.runs() == ["inside", "train"]
    assert space.steps() == list(range(10))


def test_a_path_that_appears_later_is_followed_but_not_out_of_the_dataset(space, outside):
    for name in ("honest", "linked"):
        space.run(name, mounts=[mount(name)])
        eventually(lambda name=name: "does not exist" in (space.state(name)["warning"] or ""), True)
    (space.folder / "linked").symlink_to(outside)
    write(space.folder / "honest/train", scalars(range(2)))
    eventually(lambda: space.runs("honest"), ["train"])
    eventually(lambda: (space.runs("linked"), "leads out" in (space.state("linked")["warning"] or "")), ([], True))


def test_a_dataset_swapped_for_a_link_fails_the_next_start(space, outside):
    space.run()
    space.act("stop")
    space.folder.rename(space.folder.with_suffix(".old"))
    space.folder.symlink_to(outside)
    space.act("start")
    assert "outside the admin's mount roots" in space.wait("board", "failed")["reason"]
    assert "mount roots" in space.hub.admin.get(f"{space.instances}/board/logs")["text"]


def test_each_workspace_can_have_a_root_of_its_own(hub, tmp_path):
    one, other = SampleWorkspace(hub), SampleWorkspace(hub)
    (tmp_path / one.name).mkdir()
    hub.reconfigure(f'mount_roots = ["{tmp_path}/{{workspace}}"]\n{CONFIG}')
    dataset = {"name": "own", "uri": (tmp_path / one.name).as_uri()}
    hub.admin.do("POST", f"{one.path}/datasets", dataset)
    hub.admin.refused(422, "POST", f"{other.path}/datasets", dataset)
    hub.reconfigure(CONFIG)


def test_a_log_path_resolves_through_the_innermost_of_a_jobs_mounts(hub, space):
    write(space.folder / "deep/b/eval", scalars(range(2)))
    mounts = [
        {"path": "/out/", "dataset": "logs", "sub_path": "exp"},
        {"path": "/out/nested", "uri": (space.folder / "deep").as_uri()},
    ]
    job = hub.admin.do("POST", f"{space.path}/jobs", {"mounts": mounts, "region": "west"})["id"]
    outer = space.run("outer", mounts=[{"type": "job", "job": job, "path": "/out"}])
    inner = space.run("inner", mounts=[{"type": "job", "job": job, "path": "/out//nested/b/"}])
    assert (space.runs("outer"), outer["jobs"], outer["datasets"], outer["region"]) == (
        ["train"],
        [job],
        ["logs"],
        "west",
    )
    assert (space.runs("inner"), inner["datasets"]) == (["eval"], [])
    assert hub.admin.get(space.instances, job=job)["total"] == 2
    for path, cause in (("/output", "/out, /out/nested"), ("out", "full path"), ("/out/../etc", "'..'")):
        assert cause in space.refused(422, mounts=[{"type": "job", "job": job, "path": path}])
    assert "is in the region west" in space.refused(
        422, mounts=[{"type": "job", "job": job, "path": "/out"}], region="north"
    )
    assert "inner, outer" in hub.admin.refused(409, "DELETE", f"{space.path}/jobs/{job}")
    assert hub.admin.refused(409, "DELETE", f"{space.path}/datasets/logs").endswith(": outer.")


@pytest.mark.both_databases
def test_a_job_stays_tied_to_its_datasets_original_folder(hub, space):
    def register(folder):
        hub.admin.do("POST", f"{space.path}/datasets", {"name": "logs", "uri": folder.as_uri()})

    fields = {"command": ["train", "--logdir=exp"], "working_dir": "/out"}
    job = hub.admin.do("POST", f"{space.path}/jobs", {**fields, "mounts": [{"path": "/out", "dataset": "logs"}]})
    path, mounts = f"{space.path}/jobs/{job['id']}", [{"type": "job", "job": job["id"], "path": "/out/exp"}]
    assert job["log_path"] == "/out/exp"
    hub.admin.do("DELETE", f"{space.path}/datasets/logs")
    assert "was deleted." in space.refused(422, mounts=mounts)
    register(space.folder / "exp")
    refusal, shown = space.refused(422, mounts=mounts), hub.admin.get(path)
    assert f"now lies elsewhere. The job's was {space.folder.as_uri()}." in refusal
    assert (shown["dashboards_off"], shown["mounts"][0]["problem"], shown["log_path"]) == (refusal, refusal, None)
    hub.admin.do("DELETE", f"{space.path}/datasets/logs")
    register(space.folder)
    assert hub.admin.get(path) == job
    assert space.create(mounts=mounts)["datasets"] == ["logs"]


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("python train.py --data /nas/sets --log-level debug --log_every 10", []),
        ("python train.py --logdir /nas/a/ --lr 3", ["/nas/a"]),
        ("train --output_dir=out --logging_dir ../tb", ["/tb", "/work/out"]),
        ("train --log-dir a --log-dir b", ["/work/b"]),
        ("train trainer.default_root_dir=/nas/b +tensorboard_dir=/nas/c", ["/nas/c", "/nas/b"]),
        ("bash -lc 'python train.py --logdir \"/nas/a b\"; echo done'", ["/nas/a b"]),
        ("sh -c 'cd /other && train --logdir runs'", []),
        ("sh -c 'train --logdir /nas/$USER --log-path train.log --catalog-dir /nas'", []),
        ("train --logdir s3://logs/a --out-dir --fast --save-dir", []),
    ],
)
def test_a_log_path_is_taken_only_from_an_option_that_names_one(command, paths):
    assert named_log_paths(shlex.split(command), "/work") == paths


def test_a_job_cannot_mount_what_a_dataset_could_not(hub, space, outside):
    for bad in ({"uri": outside.as_uri()}, {"dataset": "logs", "sub_path": "../x"}, {"dataset": "absent"}, {}):
        hub.admin.refused(422, "POST", f"{space.path}/jobs", {"mounts": [{"path": "/out", **bad}]})


def test_users_are_told_when_a_regions_job_dashboards_are_off(hub, space):
    def job_in(region):
        return hub.admin.do(
            "POST", f"{space.path}/jobs", {"mounts": [{"path": "/o", "dataset": "logs"}], "region": region}
        )

    off, on = job_in("south"), job_in("west")
    assert off["dashboards_off"] == "An admin has switched dashboards off for jobs in the region south."
    assert space.refused(422, mounts=[{"type": "job", "job": off["id"], "path": "/o"}]) == off["dashboards_off"]
    space.run("of-dataset", region="south")
    space.run(mounts=[{"type": "job", "job": on["id"], "path": "/o"}])
    hub.reconfigure(CONFIG.replace('"west"', '"west"\njob_dashboards = false'))
    assert "switched dashboards off" in space.wait("board", "failed")["reason"]
    assert "switched dashboards off" in hub.admin.refused(422, "POST", f"{space.instances}/board/start")
    assert space.state("of-dataset")["status"] == "running"
    hub.reconfigure(CONFIG)


def test_a_silent_job_is_lost_until_it_reports_and_an_ended_one_stays_ended(hub, space):
    path = f"{space.path}/jobs/" + hub.admin.do("POST", f"{space.path}/jobs", {"lost_after_seconds": 1})["id"]
    time.sleep(1)
    eventually(lambda: hub.admin.get(path)["state"], "lost")
    assert hub.admin.do("PATCH", path, {"state": "running"})["state"] == "running"
    assert hub.admin.do("PATCH", path, {"state": "failed", "exit_code": 3})["ended_at"]
    hub.admin.refused(409, "PATCH", path, {"state": "running"})
