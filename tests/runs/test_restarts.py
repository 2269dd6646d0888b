"""Restarts without a marker. A point's value is the number of the attempt that wrote it."""

import itertools
import math
import random

import pytest
from runs.events import START, event, restart, scalar, write
from tensorboard.compat.proto.summary_pb2 import Summary

import stepsight
from stepsight.runs.points import IMAGES, STEP, TagKey
from stepsight.runs.reading import load

pytestmark = pytest.mark.filterwarnings("ignore:.* left out", "error::RuntimeWarning")


class Job:
    """Writes points a second apart, with a new file for each start."""

    def __init__(self, folder):
        self.folder, self.clock, self.attempt, self.files = folder, itertools.count(START), -1, 0

    def log(self, points, *, same_file=False, marker=None):
        """Each is a tag and a step, and perhaps a value."""
        self.attempt += 1
        self.files += not same_file
        records = [] if marker is None else [restart(marker, at=next(self.clock))]
        for tag, step, *value in points:
            if tag == "picture":
                records.append(event(step, Summary.Value(tag=tag, image={"width": 1}), at=next(self.clock)))
            else:
                records.append(scalar(step, *value or [self.attempt], tag, at=next(self.clock)))
        write(self.folder, b"".join(records), f"events.out.tfevents.{self.files}.host")

    @property
    def run(self):
        return load(self.folder).runs[0]

    def points(self, tag):
        series = self.run.series(tag)
        return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))

    def steps(self, tag):
        return self.run.series(tag).steps.tolist()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def only(tag, steps):
    return [(tag, step) for step in steps]


def training(first, end):
    """Ten steps an epoch."""
    for step in range(first, end):
        yield from (("train/loss", step), ("by_tokens", 512 * (step + 1)))
        if step % 10 == 9:
            yield from (("val/loss", step), ("picture", step), ("by_epoch", step // 10))


@pytest.mark.parametrize("same_file", [False, True])
@pytest.mark.parametrize("end", [62, 70, 75, 130])
def test_a_restart_holds_for_rare_tags_media_and_other_axes(job, end, same_file):
    job.log(training(0, 100))
    job.log(training(60, end), same_file=same_file)
    assert job.points("train/loss") == [(step, step >= 60) for step in range(end)]
    assert job.points("val/loss") == [(step, step >= 60) for step in range(9, end, 10)]
    assert job.points("by_epoch") == [(epoch, epoch >= 6) for epoch in range(end // 10)]
    assert job.points("by_tokens") == [(512 * (step + 1), step >= 60) for step in range(end)]
    assert job.run.attempts(TagKey(IMAGES, "picture")).current[STEP].tolist() == list(range(9, end, 10))
    assert [notice.text for notice in job.run.notices] == ["Restarted at step 60. Replaced points no longer count."]


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_resumes_leaves_one_point_on_each_step(job, seed):
    chance, end, writers = random.Random(seed), 50, [0] * 50
    job.log(training(0, end))
    for attempt in range(1, 5):
        same_file = chance.random() < 0.4
        first = chance.randrange(10, end - 1, 10) if same_file else chance.randrange(10, end + 1, 10)
        end = first + chance.randrange(2, 40)
        job.log([*only("val/loss", [0] * (seed % 2)), *training(first, end)], same_file=same_file)
        writers[first:] = [attempt] * (end - first)
        assert job.points("train/loss") == list(enumerate(writers))
        assert [point for point in job.points("val/loss") if point[0]] == list(enumerate(writers))[9::10]
        assert job.points("by_epoch") == list(enumerate(writers[9::10]))


@pytest.mark.parametrize("tag", ["val/loss", "train/loss"])
@pytest.mark.parametrize("end", [60, 61, 65, 120])
@pytest.mark.parametrize("marker", [None, 60])
def test_a_baseline_does_not_move_the_restart(job, tag, end, marker):
    job.log([(tag, 0), *training(0, 100)])
    job.log([(tag, 0), *training(60, end)], marker=marker)
    reached = end if marker or end > 60 else 100
    assert [step for step in job.steps("train/loss") if step] == list(range(1, reached))
    assert [step for step in job.steps("val/loss") if step] == list(range(9, reached, 10))
    assert job.run.history.steps == ([] if reached == 100 else [60])


def test_the_validation_that_was_saved_with_the_checkpoint_stays(job):
    def loop(first, end):
        for step in range(first, end):
            yield from [("loss", step), *only("val_loss", [step + 1] * (step % 10 == 9))]

    job.log(loop(0, 100))
    job.log(loop(60, 65))
    assert job.steps("val_loss") == [10, 20, 30, 40, 50, 60]
    job.log([("val_loss", 60), *loop(60, 70)])
    assert job.points("val_loss")[-3:] == [(50, 0), (60, 2), (70, 2)]


def test_a_counter_that_starts_over_does_not_affect_other_step_axes(job):
    def fit(first, end):
        for batch in range((end - first) * 10 - 5):
            yield from [("batch_loss", batch + 1), *only("epoch_loss", [first + batch // 10] * (batch % 10 == 9))]

    job.log(fit(0, 6))
    job.log(fit(5, 6))
    assert job.steps("epoch_loss") == [0, 1, 2, 3, 4]


def test_a_rerun_from_the_beginning_replaces_everything(job):
    job.log(training(0, 100))
    job.log(training(0, 12))
    assert (job.points("val/loss"), job.points("by_epoch")) == ([(9, 1)], [(0, 1)])


@pytest.mark.parametrize(
    ("later", "replaced"),
    [
        pytest.param(only("val/loss", [19]), set(), id="a lone evaluation"),
        pytest.param([("val/loss", 19), ("picture", 19), ("by_epoch", 1)], set(), id="with several tags"),
        pytest.param(only("val/loss", [19, 29]), {"val/loss"}, id="checkpoints scored again"),
        pytest.param(only("val/loss", [0, 0]), set(), id="a baseline and no more yet"),
    ],
)
def test_another_job_leaves_the_training_alone(job, later, replaced):
    job.log(training(0, 100))
    job.log(later)
    assert {tag for tag, series in stepsight.read(job.folder)["."].items() if series.superseded} == replaced


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([*range(30)] * 2, id="a counter for each epoch"),
        pytest.param([step for epoch in range(5) for step in range(10 * epoch, 10 * epoch + 30)], id="a wrong formula"),
        pytest.param([*range(20), 21, 20, 22, 24, 23, 25], id="threads out of turn"),
        pytest.param([*range(100), 20, 21, 22, *range(100, 200), 23, 24, 25], id="two counters"),
        pytest.param([*range(50), 20, *range(50, 60)], id="a late evaluation"),
        pytest.param([step // 5 for step in range(50)], id="repeats"),
    ],
)
def test_steps_that_fall_without_a_rollback_all_count(job, steps):
    job.log(only("loss", steps))
    assert (job.steps("loss"), job.run.notices) == (sorted(steps), [])


def test_steps_that_repeat_immediately_are_all_kept(tmp_path):
    steps = [*range(50), *range(40, 70)]
    write(tmp_path, b"".join(scalar(step, 1, at=START + place / 10_000) for place, step in enumerate(steps)))
    assert stepsight.read(tmp_path)["."]["loss"].steps.tolist() == sorted(steps)


@pytest.mark.parametrize(("first", "same_file"), [(60, False), (60, True), (0, True)])
def test_nan_in_a_superseded_attempt_is_not_an_error(job, first, same_file):
    job.log(
        (tag, step, math.nan if step > 80 else 0.95**step) for tag, step in training(0, 100) if tag.endswith("loss")
    )
    job.log([("train/loss", step, 0.95**step) for step in range(first, first + 5)], same_file=same_file)
    findings = stepsight.diagnose(job.folder).findings
    assert [(finding.rule, finding.severity) for finding in findings] == [("non-finite", "info")]


def test_an_attempt_has_one_number_for_all_tags(job):
    for first, end in ((0, 100), (60, 75), (72, 78), (78, 79)):
        job.log(training(first, end))
    frame = stepsight.read(job.folder).to_pandas(superseded=True).query("attempt < 0")
    assert set(zip(frame.attempt, frame.value, strict=True)) == {(-2, 0), (-1, 1)}
    assert set(frame.query("tag == 'val/loss'").attempt) == {-2}


def test_the_workers_of_a_job_restart_as_one(tmp_path):
    for attempt, (first, end) in enumerate([(0, 20), (10, 15)]):
        for rank in range(2):
            times = {step: START + 100 * attempt + step + rank / 2 for step in range(first, end)}
            records = (scalar(step, attempt, f"loss{rank}", at=at) for step, at in times.items())
            write(tmp_path, b"".join(records), f"events.out.tfevents.{attempt}.host{rank}")
    run = load(tmp_path).runs[0]
    assert (run.history.steps, run.series("loss1").values.tolist()) == ([10], [0] * 10 + [1] * 5)


def test_many_restarts_are_summed_up(job):
    for first in range(0, 700, 10):
        job.log(only("loss", range(first, first + 12)))
    with pytest.warns(UserWarning) as caught:
        stepsight.read(job.folder)
    (message,) = (str(warning.message) for warning in caught)
    assert "138 of 840 points are left out" in message
    assert "restarted 69 times, last at step 690" in message
