"""The rules about a whole run, on records with known figures."""

import pytest
from whole_run.made_runs import line, record, write

import stepsight
from stepsight.model.optimization import Offer, Optimization
from stepsight.model.run_record import (
    ANOMALY_DETECTION,
    ARRAYS,
    CLOSING,
    OPENING,
    PYTHON,
    Frame,
    Loader,
    LoaderStage,
    ResourceUse,
)
from stepsight.report.wording import run_totals_line
from stepsight.whole_run.run_rule import whole_run_rules

CALLER = Frame("train.py", "main", 30, "score()", "score")
LOADER = Loader("DataLoader", "Photos", "train.py:9", workers=2)
GIGABYTE = 1e9
FAULTS = {
    "checkpointing": (
        record([line("checkpoint", 25, "torch.save")]),
        ("train.py:15", 25, "`torch.save` at train.py:15 takes 71% of training (25.0 s), 1.25 s every 20 steps"),
    ),
    "evaluation": (record([line("evaluation", 10, "model", caller=CALLER)]), ("train.py:30", 10, "from `score` at")),
    "slow-line": (record([line("host", 10, "upload")]), ("train.py:15", 10, "`upload` at train.py:15 takes 50%")),
    "garbage-collection": (
        record([line("gc", 10, "gc.collect")]),
        ("train.py:15", 10, "runs it, 500 ms every 20 steps"),
    ),
    "retracing": (record([line("compile", 10, "update")]), ("train.py:15", 9.5, "compiled in at least 20 steps")),
    "input-wait": (
        record([line("input", 8, "decode"), line("input", 2, "stack", 16)]),
        ("train.py:15", 8, "80% of that is `decode` at train.py:15"),
    ),
    "worker-start": (
        record([line("input", 10, stage="worker start", in_library=True)], loader=LOADER),
        ("train.py:9", 9.5, "20 times, 500 ms each"),
    ),
    "memory-growth": (
        record(
            usage=lambda n: ResourceUse(memory_bytes=GIGABYTE + n * 0.1e9, available_bytes=GIGABYTE),
            accumulating=[CALLER],
        ),
        (
            "train.py:30",
            None,
            "grows by 5 MB a step, to 2.9 GB so far. At that rate the 1 GB that is free runs out in 5.00 s",
        ),
    ),
    "slowdown": (record(growth=lambda n: n / 20), (None, 7.5, "30.0 ms in the first quarter of the run, and 67.5 ms")),
    "busy-machine": (
        record(usage=lambda _: ResourceUse(other_cpu_cores=1, cpu_wait=0.5)),
        (None, 5, "used 1.0 of the 2 cores"),
    ),
}
HEALTHY = {
    "nothing but steps, after a long start-up": record(),
    "one long first compilation": record([line("compile", 30, "update", steps=1)]),
    "one large final checkpoint": record([line("checkpoint", 30, "torch.save", steps=1)]),
    "a plot at the end": record([line("host", 30, "plot", steps=1)]),
    "validation after each epoch": record([line("evaluation", 2, "model", caller=CALLER)]),
    "a library's own loop around a tiny model": record([line("host", 1, "model.fit", steps=200, in_library=True)], 1),
    "a cache that has filled": record(usage=lambda n: ResourceUse(memory_bytes=GIGABYTE + min(n, 12) * 0.2e9)),
    "memory that comes and goes": record(usage=lambda n: ResourceUse(memory_bytes=GIGABYTE * (1 + n % 2 * n))),
    "a wait for input that ends with the first epoch": record(growth=lambda n: 2.0 * (n < 6), phase="input"),
    "fast first steps": record(growth=lambda n: 0 if n < 5 else 0.5),
    "its own workers take the cores": record(usage=lambda _: ResourceUse(cpu_cores=2, cpu_wait=0.5)),
}


def warnings_in(folder, *records):
    return [one for one in stepsight.diagnose(write(folder, *records)).findings if one.severity != "info"]


@pytest.mark.parametrize("rule", FAULTS)
def test_a_fault_gets_its_line_and_its_saving(tmp_path, rule):
    made, (source, saving_s, evidence) = FAULTS[rule]
    (finding,) = warnings_in(tmp_path, made)
    assert (finding.rule, finding.source, finding.max_saving_s) == (rule, source, saving_s)
    assert finding.max_saving_ms == (saving_s and 1000 * saving_s / 400)
    assert evidence in finding.evidence


def test_every_rule_has_a_case():
    assert {rule.id for rule in whole_run_rules()} == {*FAULTS, "straggler"}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_run_gets_no_warning(tmp_path, case):
    assert warnings_in(tmp_path, HEALTHY[case]) == []


def test_findings_are_ordered_by_the_seconds_that_they_could_save(tmp_path):
    made = record([line("checkpoint", 10, "torch.save"), line("host", 20, "log", 16), line("input", 15, "read", 17)])
    assert [one.source for one in warnings_in(tmp_path, made)] == ["train.py:16", "train.py:17", "train.py:15"]


def test_the_figures_are_those_of_the_rank_that_the_others_wait_for(tmp_path):
    waiting, late = record(step_s=20, rank=0, world_size=2), record([line("input", 10, "read")], rank=1, world_size=2)
    found = warnings_in(tmp_path, waiting, late)
    assert [(one.rule, one.host, one.source) for one in found] == [
        (r, "rank1", "train.py:15") for r in ("input-wait", "straggler")
    ]
    assert stepsight.diagnose(tmp_path).runs[0].phases_s["input"] == 10


def test_a_library_is_advised_in_its_own_terms_at_the_line_that_sets_it_up(tmp_path):
    saving = line("checkpoint", 10, "trainer.train", library="transformers._save_checkpoint", in_library=True)
    (finding,) = warnings_in(tmp_path, record([saving], settings={"save_steps": CALLER}))
    assert (finding.source, finding.advice.startswith("Raise `save_steps`")) == ("train.py:30", True)


def test_a_librarys_transform_is_named_and_a_stream_gets_no_workers_that_would_repeat_it(tmp_path):
    stream = Loader("DataLoader", "Shards", "train.py:9", is_stream=True)
    stages = [LoaderStage("Resize", CALLER, wait_s=9), LoaderStage("collate", wait_s=1)]
    (finding,) = warnings_in(tmp_path, record([line("input", 10, in_library=True)], loader=stream, stages=stages))
    assert (finding.source, "90% of that is Resize" in finding.evidence) == ("train.py:30", True)
    assert "get_worker_info" in finding.advice.partition("num_workers")[0]


def test_the_flag_is_offered_until_it_is_used_and_its_caches_are_no_leak(tmp_path):
    def findings(folder, **fields):
        made = record(
            [line("input", 10, "decode")],
            usage=lambda n: ResourceUse(memory_bytes=GIGABYTE + n * 0.1e9),
            loader=LOADER,
            **fields,
        )
        return {one.rule: one.advice for one in warnings_in(tmp_path / folder, made)}

    plain = findings("plain")
    assert (plain["input-wait"].startswith("Run it again with `stepsight run --optimize`"), len(plain)) == (True, 2)
    cached = Optimization(number=1, name="DataLoader over Photos", changes=["cached 9 samples (1 GB)"])
    assert findings("flagged", is_optimized=True, optimizations=[cached]) == {
        "input-wait": "That is what remains with `--optimize`. To go further, make train.py:15 cheaper."
    }


def test_a_lines_share_is_of_the_whole_wait_also_if_that_fell_off(tmp_path):
    """Six intervals wait 4 s each while a cache fills, and the other fourteen 0.5 s."""
    run = record(growth=lambda n: 4.0 if n < 6 else 0.5, phase="input")
    run.lines.extend([line("input", 18.6, "decode"), line("input", 12.4, "resize", number=16)])
    (finding,) = warnings_in(tmp_path, run)
    assert "later it is 25.0 ms a step. 60% of that is `decode`" in finding.evidence


def test_work_that_is_shorter_than_the_sampling_period_gets_no_period_of_its_own(tmp_path):
    """It runs in all 400 steps, and was caught in 60 of them."""
    (finding,) = warnings_in(tmp_path, record([line("host", 3, "log", steps=60)]))
    assert finding.evidence.endswith("(3.00 s), 7.5 ms a step.")


def test_an_evaluation_that_is_spread_over_many_lines_is_counted_in_full(tmp_path):
    cheap = [line("evaluation", 0.25, number=40 + n, steps=2, caller=CALLER, first_step=20 * n + 20) for n in range(16)]
    (finding,) = warnings_in(tmp_path, record([line("evaluation", 1, "model", caller=CALLER), *cheap]))
    assert (finding.rule, finding.max_saving_s) == ("evaluation", 5)


@pytest.mark.parametrize("stage", ["__getitem__", "collate", "sampler", "hand-over"])
@pytest.mark.parametrize(("dataset", "seconds"), [("TensorDataset", 10), ("Rows", 0.6)])
def test_workers_are_not_advised_where_they_would_be_slower(tmp_path, stage, dataset, seconds):
    loader, stages = Loader("DataLoader", dataset, "train.py:9"), [LoaderStage(stage, wait_s=seconds)]
    made = record([line("input", seconds, in_library=True)], step_s=0.5, loader=loader, stages=stages)
    (finding,) = warnings_in(tmp_path, made)
    assert ("num_workers" in finding.advice, "from the workers" in finding.advice) == (False, False)


@pytest.mark.parametrize(
    "told", [{"offer": Offer("--reseed", "loading in parallel", 5)}, {"declined": ["--reseed would allow other draws"]}]
)
def test_the_flag_that_would_let_the_optimiser_act_is_advised_first(tmp_path, told):
    left = Optimization(number=1, name="DataLoader over Photos", **told)
    made = record([line("input", 10, "decode")], loader=LOADER, is_optimized=True, optimizations=[left])
    assert warnings_in(tmp_path, made)[0].advice.startswith("Add `--reseed`")


def test_the_line_that_only_runs_fit_is_not_blamed_for_its_pipeline(tmp_path):
    cached = Optimization(number=1, name="tf.data dataset", changes=["cache in memory"])
    fit, loader = line("input", 10, "model.fit", in_library=True), Loader("tf.data", source="train.py:9")
    (finding,) = warnings_in(tmp_path, record([fit], loader=loader, is_optimized=True, optimizations=[cached]))
    assert (finding.source, finding.advice.endswith("make loading cheaper.")) == ("train.py:9", True)


def test_compiling_for_the_first_evaluation_is_not_the_verdict(tmp_path):
    first = line("evaluation", 20, "model", caller=CALLER, steps=1)
    later = line("evaluation", 1, "score", 16, caller=CALLER)
    (run,) = stepsight.diagnose(write(tmp_path, record([line("compile", 30, "update", steps=1), first, later]))).runs
    assert run.summary.startswith("Compute-bound: 9")


@pytest.mark.parametrize(("seconds", "words"), [(3, "sooner in a longer run"), (9, "sooner where it can")])
def test_the_flag_is_not_promised_to_repay_a_short_wait(tmp_path, seconds, words):
    (finding,) = warnings_in(tmp_path, record([line("input", seconds, "decode")], loader=Loader("tf.data")))
    assert words in finding.advice


@pytest.mark.parametrize(
    ("where", "offers_flag", "ending"),
    [
        ({"stage": "__getitem__"}, True, "seed your own random generators per worker."),
        ({"stage": "collate"}, False, "seed your own random generators per worker."),
        ({"stage": "sampler"}, False, "runs in the training process, so workers do not help."),
        ({}, False, "it is no part of a fetch from the DataLoader over Rows."),
        ({"stage": "__getitem__", "in_worker": True}, True, "use more workers, each with its own share of the data."),
    ],
    ids=["a sample", "the collate", "the sampler", "the loop's own line", "a second loader's worker"],
)
def test_the_flag_and_workers_are_advised_only_for_a_line_that_they_reach(tmp_path, where, offers_flag, ending):
    loader, stages = Loader("DataLoader", "Rows", "train.py:9"), [LoaderStage("__getitem__", wait_s=0.1)]
    (finding,) = warnings_in(tmp_path, record([line("input", 10, "prepare", **where)], loader=loader, stages=stages))
    assert ("--optimize" in finding.advice, finding.advice.endswith(ending)) == (offers_flag, True)


def test_a_stage_with_little_of_the_wait_is_not_blamed(tmp_path):
    loader, stages = Loader("DataLoader", "Rows", "train.py:9", workers=1), [LoaderStage("hand-over", wait_s=0.3)]
    (finding,) = warnings_in(tmp_path, record([line("input", 10, in_library=True)], loader=loader, stages=stages))
    assert (finding.source, "hand-over" in finding.evidence) == ("train.py:9", False)


def test_a_step_of_plain_python_is_not_called_compute_bound(tmp_path):
    made = record([line("step", 30, "linear_sum_assignment", stage=PYTHON)])
    (run,) = stepsight.diagnose(write(tmp_path, made)).runs
    assert run.summary == "Host-bound: 75% of training goes to plain Python inside the steps (see train.py:15)."


@pytest.mark.parametrize(
    ("cost", "kind", "advice"),
    [
        (line("input", 10, "model.fit", stage=CLOSING, in_library=True), "tf.data", "`autotune.enabled = False`"),
        (line("input", 10, "model.fit", stage=CLOSING, in_library=True), ARRAYS, "from_tensor_slices"),
        (line("input", 10, "model.fit", steps=390, stage=OPENING, in_library=True), ARRAYS, "`train_on_batch`"),
        (line("input", 10, "decode", in_worker=True), "generator", "a Keras `PyDataset`"),
        (line("evaluation", 10, "model.predict", steps=390, library="keras.predict"), ARRAYS, "`predict_on_batch`"),
        (line("evaluation", 10, "model.predict", library="keras.predict"), ARRAYS, "Evaluate less often"),
    ],
)
def test_a_cost_of_keras_gets_the_fix_for_how_it_is_called(tmp_path, cost, kind, advice):
    (finding,) = warnings_in(tmp_path, record([cost], loader=Loader(kind)))
    assert advice in finding.advice


def test_workers_are_not_advised_for_the_end_of_an_epoch(tmp_path):
    shuffle = line("input", 10, "shuffle")
    shuffle.frame = Frame("train.py", "Rows.on_epoch_end", 15)
    (finding,) = warnings_in(tmp_path, record([shuffle], loader=Loader("PyDataset", "Rows")))
    assert ("--optimize" in finding.advice, "Workers do not help" in finding.advice) == (False, True)


def test_anomaly_detection_is_blamed_on_the_line_that_turns_it_on(tmp_path):
    lines = [line("step", 5, "layer", number, stage=ANOMALY_DETECTION) for number in (15, 16)]
    (finding,) = warnings_in(tmp_path, record(lines, settings={"set_detect_anomaly": Frame("train.py", "main", 3)}))
    assert (finding.source, finding.max_saving_s) == ("train.py:3", 10)


def test_a_training_that_no_sample_saw_gets_no_step_time(tmp_path):
    (run,) = stepsight.diagnose(write(tmp_path, record(step_s=0))).runs
    assert run.summary == "Training was too short to measure."
    assert run_totals_line(run).startswith("400 steps; 60.0 s in all")


@pytest.mark.parametrize(("step_line", "advice"), [(15, "Call `fit` once"), (16, "does not need its result")])
def test_a_fit_that_trains_is_not_advised_to_run_less_often(tmp_path, step_line, advice):
    lines = [line("host", 10, "model.fit"), line("step", 5, "model.fit", step_line)]
    (finding,) = warnings_in(tmp_path, record(lines))
    assert advice in finding.advice
