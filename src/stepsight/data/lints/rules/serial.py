"""Work that runs one element at a time, and that TensorFlow does not parallelise by itself."""

from __future__ import annotations

from collections.abc import Iterator

from stepsight.data.analysis.effects import Effect
from stepsight.data.analysis.flow import does_work, tensorflow_parallelises, unit
from stepsight.data.analysis.probing import calls_python
from stepsight.data.lints.context import LintContext
from stepsight.data.lints.rule import Violation, rule
from stepsight.model.finding import Severity
from stepsight.tfgraph.stage import Stage


@rule("serial-map", order=170)
def maps(context: LintContext) -> Iterator[Violation]:
    for stage in context.stages("Map"):
        is_meant = stage.settings.get("force_synchronous") or not does_work(stage)
        if is_meant or _is_parallel(stage) or (not stage.is_parallel and tensorflow_parallelises(context.root, stage)):
            continue
        # In parallel, seeded draws and variable updates would go to other elements, so a serial map is right here.
        if context.effects.own(stage, Effect.SEEDED, Effect.STATE):
            continue
        advice = "Pass num_parallel_calls=tf.data.AUTOTUNE, or use stepsight.data.optimize"
        if cause := context.effects.own(stage, Effect.PYTHON):
            advice = (
                f"If its Python is thread-safe, pass num_parallel_calls=tf.data.AUTOTUNE{_if_pure(cause.callback_name)}"
            )
        severity: Severity = "warning" if calls_python(stage) or context.effects.own(stage, Effect.FILES) else "info"
        evidence = f"{stage} handles one {unit(stage)} at a time, and TensorFlow does not parallelise it by itself"
        yield Violation(severity, stage, evidence, advice)


@rule("serial-reader", order=180)
def readers(context: LintContext) -> Iterator[Violation]:
    for stage in context.stages("FlatMap", "Interleave"):
        is_slow = calls_python(stage) or context.effects.own(stage, Effect.FILES)
        if _is_parallel(stage) or not is_slow or context.flow.cardinality(stage.input) in (0, 1):
            continue
        if "reader" in stage.settings:
            advice = "Pass num_parallel_reads=tf.data.AUTOTUNE, which mixes the files' elements"
        elif stage.kind == "FlatMap":
            advice = "Use interleave with num_parallel_calls=tf.data.AUTOTUNE, which mixes the inputs' elements"
        else:
            advice = "Pass num_parallel_calls=tf.data.AUTOTUNE, and a cycle_length to keep the order"
        evidence = f"{stage} reads from one input at a time, which is slow on remote storage"
        severity: Severity = "warning" if calls_python(stage) else "info"
        yield Violation(severity, stage, evidence, f"{advice}; or use stepsight.data.optimize")


def _is_parallel(stage: Stage) -> bool:
    if "num_parallel_calls" in stage.settings:
        return stage.setting("num_parallel_calls") != 1 or bool(stage.settings.get("prefetch_input_elements", 0) > 0)
    return stage.is_parallel


def _if_pure(name: str | None) -> str:
    return f"; if `{name}` is pure, declare it so and use stepsight.data.optimize" if name else ""
