"""Finding, grouping and comparing the records of whole runs."""

import json
import shutil
from pathlib import Path

import pytest
from whole_run.made_runs import line, record, write

import stepsight
from stepsight.report.difference import diff_paths
from stepsight.report.wording import change_sentence, run_setting_line


def test_a_record_of_format_1_opens_whole(tmp_path):
    shutil.copy(Path(__file__).with_name("format1.stepsight-run"), tmp_path)
    report = stepsight.diagnose(tmp_path)
    (run,) = report.runs
    assert (report.problems, run.steps, run.finished, run.lines[0].source) == ([], 80, True, "spawned_workers.py:11")
    assert "Blur" in [stage.name for stage in run.pipeline]


def test_runs_in_one_folder_stay_apart_and_ranks_with_a_launcher_each_join(tmp_path):
    ranks = [record(job=f"launcher{rank}", rank=rank, world_size=2, rendezvous="a") for rank in (0, 1)]
    later = record(job="later", rank=1, world_size=2, rendezvous="a", started=1.8e9)
    write(tmp_path / "other", record())
    report = stepsight.diagnose(write(tmp_path, *ranks, later))
    assert [(run.run, run.job, len(run.ranks)) for run in report.runs[:2]] == [(".", "launcher0", 2), (".", "later", 1)]
    assert report.runs[2].run == "other"
    assert [(one.job, "only 1 of the job's 2 ranks" in one.reason) for one in report.skipped_rules] == [("later", True)]


def test_a_record_that_stopped_with_its_machine_is_not_called_running(tmp_path):
    (run,) = stepsight.diagnose(write(tmp_path, record(state="running"))).runs
    assert (run.finished, run_setting_line(run).endswith("probably killed")) == (False, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2, "steps": "many"}, "has format 2, from a newer Stepsight"),
        ({"steps": -1}, "is damaged"),
        ({"nodes": [[0, 0]]}, "do not form a tree"),
        (None, "is damaged"),
    ],
)
def test_a_damaged_record_is_named_and_the_others_are_read(tmp_path, change, cause):
    write(tmp_path, record(job="good"), record(job="bad"))
    (path,) = tmp_path.glob("stepsight/bad/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else path.read_text()[:99])
    report = stepsight.diagnose(tmp_path)
    assert ([run.job for run in report.runs], cause in report.problems[0].message) == (["good"], True)


@pytest.mark.parametrize(
    ("before", "sentence"),
    [
        (record([line("checkpoint", 30, "torch.save")]), "4.0x faster: 100 ms → 25.0 ms a step over the whole run"),
        (record(growth=lambda number: 20 * (number == 7)), "3.0x faster"),
        (record(step_s=10.1), "No clear change"),
    ],
)
def test_diff_compares_whole_runs(tmp_path, before, sentence):
    difference = diff_paths(write(tmp_path / "a", before), write(tmp_path / "b", record()), lambda *_: None)
    assert change_sentence(difference).startswith(sentence)
    assert sum(phase.change_ms for phase in difference.runs.phases) == pytest.approx(difference.step.change_ms)
