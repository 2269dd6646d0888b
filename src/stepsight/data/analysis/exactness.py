"""Which ops give the same bits on a batch of elements as on each element alone.

Kernels take a SIMD path for long inputs and a scalar one for short ones. IEEE 754 fixes the result of + - * / and sqrt
on both paths. It does not fix exp, the order of a sum, max(0, -0) or the cast of 300.7 to a byte.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.functions.cutting import element_dependent
from stepsight.tfgraph.functions.traced_function import Function

# fmt: off
_DATA_MOVEMENT = frozenset({
    "Identity", "IdentityN", "Reshape", "ExpandDims", "Squeeze", "Pack", "Unpack", "ConcatV2", "Split", "SplitV",
    "Slice", "StridedSlice", "Transpose", "ReverseV2", "Tile", "Pad", "PadV2", "BroadcastTo", "EnsureShape",
    "StopGradient", "Shape", "Size", "Rank", "ZerosLike", "OnesLike", "Fill",
})
_ARITHMETIC = frozenset({"Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Abs", "Square", "Sqrt", "SquaredDifference"})
_DISCRETE = frozenset({
    "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd", "LogicalOr", "LogicalNot",
    "Select", "SelectV2", "Floor", "Ceil", "Round", "Rint", "IsNan", "IsInf", "IsFinite", "OneHot", "All", "Any",
    "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Invert", "LeftShift", "RightShift", "Bucketize", "AsString",
    "StringToHashBucketFast", "StringLower", "StringUpper", "StringStrip", "StringLength", "StaticRegexReplace",
    "StaticRegexFullMatch", "LookupTableFindV2",
})
_FALLIBLE = frozenset({
    "ParseExampleV2", "ParseSingleExample", "DecodeCSV", "StringToNumber", "GatherV2", "FloorDiv", "FloorMod",
    "TruncateDiv", "TruncateMod", "Div", "Mod", "DecodeRaw",
})
_EXACT_ON_INTEGERS = frozenset({"Sum", "Prod", "Max", "Min", "Maximum", "Minimum", "Sign", "Cumsum", "AddN", "Relu"})
# Comparisons are not listed: TensorFlow may turn `not x < y` into `x >= y`, which differs for NaN.
_NO_FLOAT_ARITHMETIC = frozenset({
    "Placeholder", "Const", "GatherV2", "ParseExampleV2", "DecodeCSV", "DecodeRaw", "ParseTensor", "Cast",
    "SparseToDense", "RaggedTensorToVariant", "LookupTableFindV2", "OneHot",
})
# These ops are continuous: a small error in the input stays a small error.
_SMOOTH = frozenset({
    "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Tanh", "Sin", "Cos", "Softplus", "Softmax", "LogSoftmax", "Erf",
    "Pow", "Reciprocal", "Sum", "Mean", "Prod", "Max", "Min", "Maximum", "Minimum", "Relu", "Relu6", "Cumsum", "AddN",
    "MatMul", "BatchMatMulV2", "Einsum", "BiasAdd", "ClipByValue", "Rsqrt",
})
# fmt: on


def first_unsafe_op(functions: Sequence[Function], *, allow_rounding: bool) -> tuple[str, bool] | None:
    """The first op in a chain of functions that rules out vectorising, and whether a tolerance would allow it."""
    rounded = [False] * len(functions[0].arguments)
    for function in functions:
        inexact = {argument.ref() for argument, moved in zip(function.arguments, rounded, strict=True) if moved}
        for op in _element_ops(function):
            if not _has_one_shape(op):
                return op.type, False
            reads_inexact = any(tensor.ref() in inexact for tensor in op.inputs)
            if not reads_inexact and is_exact(op):
                continue
            if not _is_continuous(op):
                return op.type, False
            if not allow_rounding:
                return op.type, True
            inexact |= {output.ref() for output in op.outputs if output.dtype.is_floating}
        rounded = [result.ref() in inexact for result in function.results]
    return None


def computes_floats(function: Function) -> bool:
    """A function without float arithmetic gives the same bits whether or not TensorFlow simplifies it."""
    return any(_computes_floats(node) for node in function.nodes)


def _computes_floats(node: nodes.Node) -> bool:
    if (
        node.op in _DATA_MOVEMENT
        or node.op in _NO_FLOAT_ARITHMETIC
        or node.op in callbacks.OPS
        or nodes.functions_called_by(node)
    ):
        return False
    types = (tf.as_dtype(kind) for value in node.attr.values() for kind in (value.type, *value.list.type) if kind)
    return any(dtype.is_floating or dtype.is_complex for dtype in types)


def without_startup_cost(function: Function) -> Function:
    """Skip TensorFlow's simplification where that is safe. It does not pay for one call per chunk or file."""
    has_calls = any(nodes.functions_called_by(node) for node in function.nodes)
    return function if has_calls or not _has_nothing_to_regroup(function) else function.direct


def _has_nothing_to_regroup(function: Function) -> bool:
    """TensorFlow changes float arithmetic only where ops feed each other, divide, or have a constant like 0 or 1."""
    ops = [op for op in function.ops if _computes_floats(op.node_def)]
    if len(ops) != 1:
        return not ops
    if ops[0].type in ("Less", "LessEqual", "Greater", "GreaterEqual"):
        return all(op.type != "LogicalNot" for op in function.ops)
    constants = [value for tensor in ops[0].inputs if (value := tf.get_static_value(tensor)) is not None]
    is_plain = len(constants) == 1 and not np.isin(np.abs(constants[0]), (0, 1)).any()
    return is_plain and ops[0].type in ("Mul", "AddV2", "Sub")


def rounds(function: Function) -> bool:
    return not all(is_exact(op) for op in _element_ops(function))


def cannot_fail(op: tf.Operation) -> bool:
    """Whether the op succeeds on any values whose shapes fit."""
    is_integer_power = op.type == "Pow" and op.outputs[0].dtype.is_integer
    return op.type not in _FALLIBLE and not is_integer_power and (is_exact(op) or _is_continuous(op))


def is_exact(op: tf.Operation) -> bool:
    types = {tensor.dtype for tensor in (*op.inputs, *op.outputs)}
    if any(dtype.is_complex or dtype == tf.variant for dtype in types):
        return False
    has_floats = any(dtype.is_floating for dtype in types)
    if op.type == "Cast":
        source, target = op.inputs[0].dtype, op.outputs[0].dtype
        return not (source.is_floating and target.is_integer) or target in (tf.int32, tf.int64)
    if op.type in ("Maximum", "Minimum") and has_floats:
        bounds = (tf.get_static_value(tensor) for tensor in op.inputs)
        return any(bound is not None and bool(np.all(bound != 0)) for bound in bounds)
    if op.type in _EXACT_ON_INTEGERS or op.type in ("FloorDiv", "FloorMod", "Mod", "Div"):
        return not has_floats
    return op.type in _DATA_MOVEMENT or op.type in _ARITHMETIC or op.type in _DISCRETE or op.type in _FALLIBLE


def _has_one_shape(op: tf.Operation) -> bool:
    """Parsing a batch pads variable-length features to the longest, which would change what is computed from them."""
    if op.type == "DecodeRaw":
        return all(user.type in ("Reshape", "EnsureShape") for user in op.outputs[0].consumers())
    return all(output.shape.is_fully_defined() or not output.consumers() for output in op.outputs)


def _is_continuous(op: tf.Operation) -> bool:
    if op.type == "Cast":
        return bool(op.outputs[0].dtype.is_floating)
    return op.type in _DATA_MOVEMENT or op.type in _ARITHMETIC or op.type in _SMOOTH


def _element_ops(function: Function) -> list[tf.Operation]:
    varies = element_dependent(function)
    return [op for op in function.ops if op in varies and op.type != "Placeholder"]
