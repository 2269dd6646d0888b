"""Split a map that both decodes and augments, so that its repeatable half can be cached.

The head gets the ops that depend on no random draw. It stops at the first variable read or undeclared Python call, in
the order in which the function was written.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import tensorflow as tf

from stepsight.data.analysis.effects import BARRIERS, UNREPEATABLE, Effect
from stepsight.data.analysis.verifying import difference_between
from stepsight.data.drafting.draft import Draft
from stepsight.tfgraph import building
from stepsight.tfgraph.functions.cutting import Cut, element_dependent
from stepsight.tfgraph.functions.traced_function import Function
from stepsight.tfgraph.stage import Stage

# A head that has only these ops is not worth caching.
# fmt: off
_BOOKKEEPING = frozenset({
    "Identity", "Shape", "Rank", "Size", "StridedSlice", "Assert", "Pack", "Unpack", "Sub", "AddV2", "Less", "Greater",
    "GreaterEqual", "Equal", "All", "Reshape", "ExpandDims", "Squeeze", "EnsureShape", "Cast", "NoOp",
})
# fmt: on
_ELEMENTS_TO_CHECK = 8


@dataclass(frozen=True)
class Split:
    whole: Stage
    head: Stage
    why: str


def split(draft: Draft, stage: Stage) -> Split | None:
    """Put the map's two halves in its place; None if nothing worth caching comes before the randomness."""
    if stage.kind != "Map" or stage.layout is None or stage.sealed or not draft.effects.own(stage, *UNREPEATABLE):
        return None
    function = stage.function.inlined
    cut = Cut(function, _repeatable_ops(draft, function))
    if all(op.type in _BOOKKEEPING for op in cut.head_ops) or not cut.crossing:
        return None
    first, second = cut.head(), cut.tail()
    layout, settings = building.map_settings(None)
    head = Stage(kind="Map", label="head of map", layout=layout, settings=settings, spec=first.output_spec,
                 inputs=stage.inputs, functions=(first,), site=stage.site, loader=stage.loader)  # fmt: skip
    tail = replace(stage, label="tail of map", inputs=(head,), functions=(second,), identity=object())
    if obstacle := _rounds_differently(draft, stage, head, tail):
        draft.decline("split", stage, f"split {stage}", obstacle)
        return None
    draft.replace(stage, tail)
    cause = draft.effects.own(tail, *UNREPEATABLE)
    return Split(stage, head, f"only its second half {cause.action if cause else 'varies'}, so the first can be cached")


def _repeatable_ops(draft: Draft, function: Function) -> set[tf.Operation]:
    arguments = {argument.op for argument in function.arguments}
    varies, tainted, head = element_dependent(function), set(), set()
    for op in function.ops:
        effects = draft.effects.of_op(function, op)
        if effects & set(BARRIERS):
            break
        is_uncachable = any(output.dtype in (tf.variant, tf.resource) for output in op.outputs) and op in varies
        if op in arguments:
            continue
        if effects & set(UNREPEATABLE) or is_uncachable or any(tensor.op in tainted for tensor in op.inputs):
            tainted.add(op)
        elif op in varies:
            head.add(op)
        elif Effect.PURE_PYTHON in effects or Effect.FILES in effects:
            # Ops that do not depend on the element may be copied into both halves, and a call must not run twice.
            tainted.add(op)
    return head


def _rounds_differently(draft: Draft, whole: Stage, head: Stage, tail: Stage) -> str | None:
    """TensorFlow regroups float arithmetic within a function, so a cut through it can move the last bit."""
    if not any(tensor.dtype.is_floating or tensor.dtype.is_complex for tensor in tail.function.arguments):
        return None
    feed = draft.probe.feed(whole.input, endless=False, copied=True)
    if feed is None:
        return draft.why_unmeasured()
    if draft.effects.own(whole, *BARRIERS) or draft.effects.own(whole, Effect.UNSEEDED):
        # The map cannot be run, or gives different results each time. Look for arithmetic across the cut instead.
        return None if draft.effects.own(whole, Effect.UNSEEDED) else _may_regroup(head.function, tail.function)
    halves = building.build_on(tail, building.build_on(head, feed))
    if difference_between(draft.probe, building.build_on(whole, feed), halves, _ELEMENTS_TO_CHECK) > 0:
        return "its halves did not give the same bits as the whole"
    return None


def _may_regroup(head: Function, tail: Function) -> str | None:
    for made, used in zip(head.results, tail.arguments, strict=True):
        while made.op.type == "Identity":
            made = made.op.inputs[0]
        for family in ({"Add", "AddV2", "AddN", "Sub", "Neg"}, {"Mul", "RealDiv", "Div"}):
            if made.dtype.is_floating and made.op.type in family and any(op.type in family for op in used.consumers()):
                return "the cut would run through arithmetic that TensorFlow regroups, and could move the last bit"
    return None
