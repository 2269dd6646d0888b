"""Cut a traced function in two, so that the second half, fed by the first, does what the whole did."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import tensorflow as tf

from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace


@dataclass(frozen=True)
class Cut:
    """`head_ops` must include every op that they read from, apart from constants."""

    function: Function
    head_ops: Collection[tf.Operation]

    @property
    def tail_ops(self) -> list[tf.Operation]:
        return [op for op in self.function.ops if op not in self.head_ops]

    @property
    def crossing(self) -> list[tf.Tensor]:
        """The arguments, and the results of the head, that the tail needs."""
        needed = {tensor.ref() for op in self.tail_ops for tensor in op.inputs}
        needed |= {tensor.ref() for tensor in self.function.results}
        made = [output for op in self.function.ops if op in self.head_ops for output in op.outputs]
        return [tensor for tensor in (*self.function.arguments, *made) if tensor.ref() in needed]

    def head(self) -> Function:
        whole, crossing = self.function, self.crossing

        def body(*values: tf.Tensor) -> list[tf.Tensor]:
            replay = whole.replay(list(zip(whole.arguments, values, strict=True)))
            replay.copy(op for op in whole.ops if op in self.head_ops)
            return replay.values(crossing)

        return trace(body, specs_of(whole.arguments), part_of=whole)

    def tail(self) -> Function:
        whole, crossing = self.function, self.crossing

        def body(*values: tf.Tensor) -> list[tf.Tensor]:
            replay = whole.replay(list(zip(crossing, values, strict=True)))
            replay.copy(self.tail_ops)
            return replay.values(whole.results)

        return trace(body, specs_of(crossing), whole.output_spec, part_of=whole)


def element_dependent(function: Function) -> set[tf.Operation]:
    """The ops whose results differ from element to element."""
    found = {argument.op for argument in function.arguments}
    for op in function.ops:
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found
