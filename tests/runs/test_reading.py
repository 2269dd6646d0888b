"""`stepsight.read` on what the real writers wrote, and on restarts and damage."""

import os
import time

import numpy as np
import pytest
from runs.events import FILE, START, record, restart, scalar, scalars, write

import stepsight

pytestmark = pytest.mark.filterwarnings("ignore:.* left out")

SECOND = "events.out.tfevents.2.host"


def points(series) -> list[tuple[int, float]]:
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def plain(steps, plus=0) -> list[tuple[int, float]]:
    return [(step, step + plus) for step in steps]


@pytest.mark.parametrize("run", ["tf1", "tf2", "torch", "tensorboardx"])
def test_each_writers_scalars_are_read_exactly(real_logs, run):
    loss = stepsight.read(real_logs)[run]["loss"]
    assert points(loss) == [(step, float(np.float32(1 / (step + 1)))) for step in range(10)]
    assert (np.abs(loss.wall_times - time.time()) < 3600).all()


def test_a_keras_resume_of_one_epoch_replaces_the_later_epochs(real_logs):
    runs = stepsight.read(real_logs.parent / "resumed")
    for run, tag in (("train", "epoch_loss"), ("train", "epoch_learning_rate"), ("validation", "epoch_loss")):
        assert (runs[run][tag].steps.tolist(), runs[run][tag].superseded[0].steps.tolist()) == ([0, 1, 2], [2, 3])
    assert runs["validation"]["evaluation_loss_vs_iterations"].steps.tolist() == [4, 8, 12]
    assert runs["train"]["batch_loss"].steps.tolist() == [1, 2, 3, 4]


def test_keras_doubles_and_purge_step(real_logs):
    runs = stepsight.read(real_logs)
    assert runs["keras/validation"]["epoch_loss"].steps.tolist() == [0, 1, 2]
    assert runs["torch"]["double"].values.tolist() == [0.1]
    progress = runs["resumed"]["progress"]
    assert points(progress) == [*plain(range(6)), (6, -6), (7, -7)]
    assert [points(part) for part in progress.superseded] == [plain(range(6, 10))]


def test_a_later_file_that_goes_back_supersedes_all_tags(tmp_path):
    write(tmp_path, scalars(range(10)) + scalars(range(10), "other"))
    write(tmp_path, scalars(range(5, 8), plus=100, later=60), SECOND)
    with pytest.warns(UserWarning, match=r"10 of 23 points are left out.*'\.' restarted at step 5.*`superseded`"):
        run = stepsight.read(tmp_path)["."]
    assert points(run["loss"]) == plain(range(5)) + plain(range(5, 8), 100)
    assert [points(part) for part in run["loss"].superseded] == [plain(range(5, 10))]
    assert points(run["other"]) == plain(range(5))


@pytest.mark.parametrize(
    ("second", "added"),
    [
        pytest.param(scalars(range(3), plus=100, later=0.5), plain(range(3), 100), id="written side by side"),
        pytest.param(scalars([1], plus=100, later=60), [(1, 101)], id="a lone evaluation"),
        pytest.param(scalars([3, 4], later=60), plain([3, 4]), id="a continuation"),
    ],
)
def test_no_point_is_superseded_without_a_restart(tmp_path, second, added):
    write(tmp_path, scalars(range(3)))
    write(tmp_path, second, SECOND)
    loss = stepsight.read(tmp_path)["."]["loss"]
    assert (points(loss), loss.superseded) == (sorted(plain(range(3)) + added), ())


def test_repeated_and_falling_steps_in_one_file_all_count(tmp_path):
    write(tmp_path, scalar(2, 1) + scalar(-1, 2) + scalar(2, 3) + scalar(2**62 + 1, 4))
    assert points(stepsight.read(tmp_path)["."]["loss"]) == [(-1, 2), (2, 1), (2, 3), (2**62 + 1, 4)]


def test_a_marker_supersedes_all_tags_but_not_a_worker_that_is_still_writing(tmp_path):
    write(
        tmp_path,
        scalars(range(6)) + scalars(range(6), "other") + restart(3, at=START + 10) + scalars([3], plus=100, later=20),
    )
    write(tmp_path, scalars(range(6), "worker", later=8), SECOND)
    run = stepsight.read(tmp_path)["."]
    assert points(run["loss"]) == [*plain(range(3)), (3, 103)]
    assert points(run["other"]) == plain(range(3))
    assert points(run["worker"]) == plain(range(6))


def test_files_are_ordered_by_time_and_not_by_name(tmp_path):
    write(tmp_path, scalars(range(4)), "events.out.tfevents.1.host.9")
    write(tmp_path, scalars(range(2), plus=100, later=60), "events.out.tfevents.1.host.10")
    assert points(stepsight.read(tmp_path)["."]["loss"]) == plain(range(2), 100)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda good: good[:-6] + b"\xff" + good[-5:], id="payload"),
        pytest.param(lambda good: b"\xff" + good[1:], id="length"),
        pytest.param(lambda good: good[:20], id="a killed writer"),
        pytest.param(lambda good: bytes(5 << 20), id="zeros"),
        pytest.param(lambda good: record(bytes(100_000))[:30], id="a header that promises more than the file holds"),
    ],
)
def test_damage_is_reported_and_reading_resumes(tmp_path, damage):
    path = write(tmp_path, scalars(range(3)) + damage(scalar(3, 3)) + scalars(range(4, 7)))
    os.utime(path, (START, START))
    with pytest.warns(UserWarning, match=f"{FILE}: 1 damaged place"):
        assert points(stepsight.read(tmp_path)["."]["loss"]) == plain([0, 1, 2, 4, 5, 6])


def test_records_that_are_not_events_are_reported(tmp_path):
    write(tmp_path, scalars([0]) + record(b"\xff\xff\xff") + scalars([1]))
    with pytest.warns(UserWarning, match="1 record.* not events"):
        assert points(stepsight.read(tmp_path)["."]["loss"]) == plain([0, 1])


def test_one_event_file_can_be_named(tmp_path):
    write(tmp_path, scalars([7]), SECOND)
    assert points(stepsight.read(write(tmp_path, scalars([1])))["."]["loss"]) == plain([1])


@pytest.mark.parametrize(
    ("logdir", "message"),
    [("missing", "does not exist"), (".", "no event files"), ("", "is empty"), ("hdfs://a/b", "Cannot read hdfs://")],
)
def test_nothing_to_read_names_the_cause(tmp_path, monkeypatch, logdir, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(stepsight.StepsightError, match=message):
        stepsight.read(logdir)
