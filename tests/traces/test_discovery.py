import pytest
from made_traces import event, kineto, torch_steps, write, xspace

import stepsight

LINES = {"/host:CPU": {"python": [event("train", 10 * step, 10, step_num=step) for step in range(3)]}}
STEPS = torch_steps([10, 10, 10])


def captures(path):
    return [(profile.run, [host.host for host in profile.hosts]) for profile in stepsight.diagnose(path).profiles]


@pytest.mark.parametrize(
    ("path", "run"),
    [("", "exp/train"), ("exp", "train"), ("exp/train/plugins", "."), ("exp/train/plugins/profile/then", ".")],
)
def test_a_capture_is_found_from_any_depth(tmp_path, path, run):
    for host in "ab":
        write(tmp_path / f"exp/train/plugins/profile/then/{host}.xplane.pb", xspace(LINES, host))
    write(tmp_path / "exp/train/plugins/profile/then/a.trace.json.gz", kineto(STEPS))
    write(tmp_path / "exp/train/plugins/profile/then/ALL_HOSTS.op_stats.pb", b"cache")
    assert captures(tmp_path / path) == [(run, ["a", "b"])]
    assert stepsight.diagnose(tmp_path / path).profiles[0].capture == "then"


def test_hosts_that_named_their_folders_a_second_apart_are_one_capture(tmp_path):
    for folder, host, began in (("t0", "a", 0), ("t1", "b", 0.7), ("t9", "c", 9)):
        write(tmp_path / f"plugins/profile/{folder}/{host}.xplane.pb", xspace(LINES, host, began))
    assert captures(tmp_path) == [(".", ["a", "b"]), (".", ["c"])]


def test_loose_files_from_different_times_are_not_hosts_of_one_capture(tmp_path):
    write(tmp_path / "before.xplane.pb", xspace(LINES, "a"))
    write(tmp_path / "after.xplane.pb", xspace(LINES, "b", 60))
    assert [profile.capture for profile in stepsight.diagnose(tmp_path).profiles] == ["before", "after"]


def test_ranks_form_one_capture_for_each_cycle(tmp_path):
    for cycle in range(2):
        for rank in range(3):
            name = f"node_{rank + 4000}.{1750000000000 + cycle}.pt.trace.json.gz"
            write(tmp_path / name, kineto(STEPS, rank, 30 * cycle + 2 * rank))
    assert captures(tmp_path) == [(".", ["rank0", "rank1", "rank2"])] * 2


def test_ranks_may_have_a_folder_each_but_jobs_stay_apart(tmp_path):
    for rank in range(2):
        write(tmp_path / f"one/node{rank}/trace.json", kineto(STEPS, rank))
        for job in ("two", "three"):
            write(tmp_path / f"{job}/r{rank}.json", kineto(STEPS, rank))
    assert captures(tmp_path) == [("one", ["rank0", "rank1"]), ("three", ["r0", "r1"]), ("two", ["r0", "r1"])]


def test_one_file_is_read_by_its_content_whatever_its_name(tmp_path):
    assert stepsight.diagnose(write(tmp_path / "a.bin", xspace(LINES))).profiles[0].framework == "tensorflow"
    assert stepsight.diagnose(write(tmp_path / "b.bin", kineto(STEPS))).profiles[0].framework == "pytorch"
