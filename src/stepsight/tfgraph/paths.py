"""The names of the files that a function would read, computed without reading them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.functions.replay import CALLS, Replay
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace

# fmt: off
READERS = frozenset({
    "ReadFile", "TFRecordDataset", "TFRecordDatasetV2", "TextLineDataset", "FixedLengthRecordDataset",
    "FixedLengthRecordDatasetV2", "CSVDataset", "CSVDatasetV2", "LoadDataset",
})
"""Ops that read files. Each takes the names as its first input."""
_OVER_ELEMENTS = frozenset({
    "MapDataset", "ParallelMapDatasetV2", "FlatMapDataset", "InterleaveDataset", "ParallelInterleaveDatasetV4",
    "LegacyParallelInterleaveDatasetV2", "FilterDataset",
})
# fmt: on
_INERT = ("Placeholder", "Const", "Identity", "NoOp")
_NAMES = tf.TensorSpec([None], tf.string)


class UntraceableError(Exception):
    """A file is read in a place where its name cannot be computed in advance. The message names the op."""


def names_read(function: Function) -> Function:
    """A function of the same arguments that returns the names of the files read. Both sides of a branch count."""
    return _strings_given_to(READERS | {"MatchingFiles"}, function)


def strings_for_python(function: Function) -> Function:
    """Like `names_read`, for the strings that the function passes to callbacks, which may be file names."""
    return _strings_given_to(callbacks.OPS, function)


def _strings_given_to(takers: frozenset[str], function: Function) -> Function:
    def body(*values: tf.Tensor) -> list[tf.Tensor]:
        return [_names(takers, function.graph, [*values, *function.captures])]

    return trace(body, specs_of(function.arguments), _NAMES)


def names_in(dataset: tf.data.Dataset, names: Function) -> set[bytes]:
    listed = building.unbatched(building.mapped(dataset, names), tf.TensorSpec([], tf.string)).batch(4096)
    return {name for batch in listed for name in batch.numpy()}


def _names(takers: frozenset[str], graph: Any, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    replay = Replay(graph, zip(graph.inputs, inputs, strict=True))
    found = [tf.zeros([0], tf.string)]
    for op in graph.get_operations():
        if not any(node.op in takers for node in nodes.reachable([op.node_def])):
            continue
        inner = [graph._functions[name].graph for name in nodes.functions_called_by(op.node_def)]
        if op.type in READERS or op.type in callbacks.OPS:
            given = [op.inputs[0]] if op.type in READERS else [one for one in op.inputs if one.dtype == tf.string]
            found += [tf.reshape(strings, [-1]) for strings in replay.values(given)]
        elif op.type in CALLS:
            found.append(_names(takers, inner[0], replay.values(list(op.inputs))))
        elif op.type in ("If", "StatelessIf", "Case", "StatelessCase"):
            found += [_names(takers, branch, replay.values(list(op.inputs)[1:])) for branch in inner]
        elif op.type in _OVER_ELEMENTS and _reads_its_names(op, inner[0]):
            found.append(tf.reshape(replay.values([op.inputs[0].op.inputs[0]])[0], [-1]))
        elif op.type in _OVER_ELEMENTS:
            captured = list(op.inputs)[1 : 1 + len(op.get_attr("Targuments"))]
            elements, *captures = replay.values([op.inputs[0], *captured])
            found.append(_names_over_elements(takers, inner[0], elements, captures))
        else:
            raise UntraceableError(op.type)
    return tf.concat(found, axis=0)


def _reads_its_names(op: tf.Operation, inner: Any) -> bool:
    """Whether the op just opens each name, as `TFRecordDataset(names)` does. The general path takes 10 ms per file."""
    source, ops = op.inputs[0].op, [one for one in inner.get_operations() if one.type not in _INERT]
    is_reader = len(ops) == 1 and ops[0].type in READERS and ops[0].inputs[0] is inner.inputs[0]
    return is_reader and source.type == "TensorSliceDataset" and len(source.inputs) == 1


def _names_over_elements(
    takers: frozenset[str], graph: Any, elements: tf.Tensor, captures: list[tf.Tensor]
) -> tf.Tensor:
    spec = specs_of(graph.inputs[: len(graph.inputs) - len(captures)])

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def gather(so_far: tf.Tensor, element: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.unique(tf.concat([so_far, _names(takers, graph, [*element, *captures])], axis=0)).y

    return element_ops.from_variant(elements, spec).reduce(tf.zeros([0], tf.string), gather)
