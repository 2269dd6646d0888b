"""Augmentation that is less random than it looks, or random where it should not be."""

from __future__ import annotations

from collections.abc import Iterator

from stepsight.data.analysis import python_code
from stepsight.data.analysis.effects import BARRIERS, NEW_ORDERS, RANDOM_OPS, Effect
from stepsight.data.analysis.flow import CACHES, repeats
from stepsight.data.lints.context import LintContext, draws_statelessly, is_stateless_draw, reshuffles
from stepsight.data.lints.rule import Violation, rule
from stepsight.tfgraph.functions.cutting import element_dependent
from stepsight.tfgraph.sites import short_site
from stepsight.tfgraph.stage import Stage

_FRESH_SEEDS = (
    "Zip the data with tf.data.Dataset.random(seed, rerandomize_each_iteration=True), and seed "
    "tf.random.stateless_* or tf.image.stateless_* ops from it"
)


@rule("repeated-augmentation", order=140)
def repeated_each_epoch(context: LintContext) -> Iterator[Violation]:
    for stage in context.root.walk() if context.is_training else ():
        if stage.functions and not context.flow.first_downstream(stage, *CACHES):
            why = _restarts(context, stage) or _has_fixed_seeds(context, stage)
            if why is None:
                continue
            # After a reshuffle, the same draws at least go to different elements.
            is_reshuffled = any(map(reshuffles, context.upstream(stage, until=CACHES))) and not _is_constant(stage)
            outcome = "the same draws, though for other elements" if is_reshuffled else "the same augmentation"
            evidence = f"{stage} {why}, so every epoch gets {outcome}"
            yield Violation("info" if is_reshuffled else "warning", stage, evidence, _FRESH_SEEDS)


def _restarts(context: LintContext, stage: Stage) -> str | None:
    # Under a repeat, one iterator serves all epochs, so the random sequence continues.
    if any(map(repeats, (*stage.walk(), *context.flow.downstream(stage)))):
        return None
    cause = context.effects.own(stage, Effect.SEEDED)
    return f"{cause.action} from a global or op seed, and starts again with each new iterator" if cause else None


def _has_fixed_seeds(context: LintContext, stage: Stage) -> str | None:
    if not draws_statelessly(stage) or context.effects.own(stage, *BARRIERS, *RANDOM_OPS):
        return None
    if _is_constant(stage):
        return "gives its stateless random ops a constant seed"
    upstream = list(context.upstream(stage))
    seeds_vary = any(context.effects.own(s, *BARRIERS, *RANDOM_OPS) for s in upstream) or any(
        context.effects.own(s, *NEW_ORDERS) for s in upstream if s.kind == "Random"
    )
    # A counter that is not repeated keeps counting while the data beside it repeats.
    counts_on = context.flow.is_endless(stage) and any(
        context.flow.is_endless(source) and not any(repeats(s) and source in s.walk() for s in upstream)
        for source in upstream
        if source.kind in ("Range", "Random", "Scan")
    )
    return (
        None if seeds_vary or counts_on else "takes its seeds from elements or a counter that are the same on each pass"
    )


def _is_constant(stage: Stage) -> bool:
    """Whether one of the stage's stateless random ops has a seed that does not depend on the element."""
    for function in (function.inlined for function in stage.functions):
        varies = element_dependent(function)
        for op in (op for op in function.ops if is_stateless_draw(op.type)):
            named = zip(op.op_def.input_arg, op.inputs, strict=False)
            if not any(tensor.op in varies for arg, tensor in named if arg.name in ("seed", "key", "counter")):
                return True
    return False


@rule("frozen-randomness", order=150)
def frozen_at_trace_time(context: LintContext) -> Iterator[Violation]:
    for stage in context.root.walk():
        for function in (f for f in stage.functions if f.users_python is not None and f.generator is None):
            callbacks = (python_code.unwrapped(callback)[0] for callback in function.callbacks)
            run_per_element = [callback.__code__ for callback in callbacks if callback is not None]
            # AutoGraph runs a copy of a callback that is defined inside the function, so only its name is the same.
            copies = [code.co_name for code in run_per_element if "__autograph_generated" in code.co_filename]
            run_per_element += python_code.nested_code(function.python, copies)
            if draw := python_code.random_draw(function.python, leaving_out=run_per_element):
                evidence = (
                    f"{stage} uses `{draw.name}` ({short_site(draw.file, draw.line)}), which ran once, when "
                    "TensorFlow traced the function: every element of every epoch gets that one value"
                )
                advice = "Use tf.random, or wrap the call in tf.numpy_function"
                yield Violation("error", stage, evidence, advice)


@rule("validation-augmented", order=160)
def in_validation(context: LintContext) -> Iterator[Violation]:
    for stage in context.root.walk() if not context.is_training else ():
        if action := context.fresh_draws(stage) or (draws_statelessly(stage) and "draws random numbers from a seed"):
            evidence = f"{stage} {action} in validation data, so scores are not those of the data as it is"
            yield Violation("warning", stage, evidence, "Augment the training data only")
