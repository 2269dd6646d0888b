"""Where TensorFlow keeps each transformation's settings, and the op that makes it.

Checked against TensorFlow 2.16 to 2.22. A dataset whose attributes differ from its layout is read as unknown.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import convert, nest, structure

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    home: str
    """The dataset class's path under `tensorflow.python.data`."""
    kind: str
    label: str
    op: str
    passed: tuple[str, ...] = ()
    """Settings that the op takes under the same name. Setting `x` is the attribute `_x`."""
    kept: tuple[str, ...] = ()
    """Settings that the op takes in another form, or not at all."""
    functions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For each function's attribute, the op's arguments for the function and for what it captures."""
    more: Callable[[Any], Arguments] | None = None
    """The op's other arguments, from the dataset object."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that the op takes but the Python object does not keep, with values that are always safe."""


LATER_SETTINGS = {"force_synchronous": False, "use_unbounded_threadpool": False}
"""Settings that the oldest supported TensorFlow lacks, with the values that match its behaviour."""

MAPPED = {"_map_func": ("f", "other_arguments")}
PREDICATE = {"_predicate": ("predicate", "other_arguments")}
BATCH = ("batch_size", "drop_remainder")
CYCLE = ("cycle_length", "block_length")
READ_AHEAD = ("buffer_output_elements", "prefetch_input_elements")
MAP_FLAGS = ("use_inter_op_parallelism", "preserve_cardinality")
FEATURES = ("dense_defaults", "dense_keys", "dense_shapes", "sparse_keys", "sparse_types")
RAGGED_FEATURES = ("ragged_keys", "ragged_value_types", "ragged_split_types")


def _variants(datasets: Any) -> list[Any]:
    return [dataset._variant_tensor for dataset in datasets]


def _padding(node: Any) -> Arguments:
    return {"padded_shapes": nest.flatten(node._padded_shapes), "padding_values": nest.flatten(node._padding_values)}


def _scan_state(node: Any) -> Arguments:
    state = structure.to_tensor_list(node._state_structure, node._initial_state)
    return {"initial_state": state, "preserve_cardinality": True}


def _choices(node: Any) -> Arguments:
    return {
        "selector_input_dataset": node._selector_input._variant_tensor,
        "data_input_datasets": _variants(node._data_inputs),
    }


# fmt: off
LAYOUTS = {
    "Map": Layout(
        "ops.map_op._MapDataset", "Map", "map", "MapDataset", (*MAP_FLAGS, "force_synchronous"), (), MAPPED),
    "ParallelMap": Layout(
        "ops.map_op._ParallelMapDataset", "Map", "map", "ParallelMapDatasetV2",
        (*MAP_FLAGS, "num_parallel_calls", "deterministic", "use_unbounded_threadpool"), (), MAPPED),
    "FlatMap": Layout("ops.flat_map_op._FlatMapDataset", "FlatMap", "flat_map", "FlatMapDataset", (), (), MAPPED),
    "Interleave": Layout(
        "ops.interleave_op._InterleaveDataset", "Interleave", "interleave", "InterleaveDataset", CYCLE, (), MAPPED),
    "ParallelInterleave": Layout(
        "ops.interleave_op._ParallelInterleaveDataset", "Interleave", "interleave", "ParallelInterleaveDatasetV4",
        (*CYCLE, *READ_AHEAD, "num_parallel_calls", "deterministic"), (), MAPPED,
        defaults={"deterministic": "true"}),
    "LegacyInterleave": Layout(
        "ops.readers.ParallelInterleaveDataset", "Interleave", "interleave", "LegacyParallelInterleaveDatasetV2",
        (*CYCLE, *READ_AHEAD, "deterministic"), (), MAPPED),
    "Filter": Layout("ops.filter_op._FilterDataset", "Filter", "filter", "FilterDataset", (), (), PREDICATE),
    "TakeWhile": Layout(
        "ops.take_while_op._TakeWhileDataset", "TakeWhile", "take_while", "TakeWhileDataset", (), (), PREDICATE),
    "Scan": Layout(
        "ops.scan_op._ScanDataset", "Scan", "scan", "ScanDataset", (),
        ("initial_state", "state_structure", "output_classes"), {"_scan_func": ("f", "other_arguments")}, _scan_state),
    "GroupByWindow": Layout(
        "ops.group_by_window_op._GroupByWindowDataset", "GroupByWindow", "group_by_window", "GroupByWindowDataset",
        functions={f"_{n}_func": (f"{n}_func", f"{n}_func_other_arguments") for n in ("key", "reduce", "window_size")}),
    "Batch": Layout("ops.batch_op._BatchDataset", "Batch", "batch", "BatchDatasetV2", BATCH),
    "ParallelBatch": Layout(
        "ops.batch_op._ParallelBatchDataset", "Batch", "batch", "ParallelBatchDataset",
        (*BATCH, "num_parallel_calls", "deterministic")),
    "PaddedBatch": Layout(
        "ops.padded_batch_op._PaddedBatchDataset", "Batch", "padded_batch", "PaddedBatchDatasetV2",
        BATCH, ("padded_shapes", "padding_values"), more=_padding),
    "SparseBatch": Layout(
        "ops.sparse_batch_op._DenseToSparseBatchDataset", "Batch", "sparse_batch", "DenseToSparseBatchDataset",
        ("batch_size",), ("row_shape",),
        more=lambda node: {"row_shape": convert.partial_shape_to_tensor(node._row_shape)}),
    "Unbatch": Layout("ops.unbatch_op._UnbatchDataset", "Unbatch", "unbatch", "UnbatchDataset"),
    "Window": Layout(
        "ops.window_op._WindowDataset", "Window", "window", "WindowDataset",
        ("size", "shift", "stride", "drop_remainder")),
    "Shuffle": Layout(
        "ops.shuffle_op._ShuffleDataset", "Shuffle", "shuffle", "ShuffleDatasetV3",
        ("buffer_size", "seed", "seed2", "reshuffle_each_iteration"),
        more=lambda node: {"seed_generator": tf.raw_ops.DummySeedGenerator()}),
    "Cache": Layout(
        "ops.cache_op.CacheDataset", "Cache", "cache", "CacheDatasetV2", ("filename",),
        more=lambda node: {"cache": tf.raw_ops.DummyMemoryCache()}),
    "Prefetch": Layout(
        "ops.prefetch_op._PrefetchDataset", "Prefetch", "prefetch", "PrefetchDataset", ("buffer_size",),
        more=lambda node: {"legacy_autotune": int(node._buffer_size) == tf.data.AUTOTUNE}),
    "Repeat": Layout("ops.repeat_op._RepeatDataset", "Repeat", "repeat", "RepeatDataset", ("count",)),
    "Take": Layout("ops.take_op._TakeDataset", "Take", "take", "TakeDataset", ("count",)),
    "Skip": Layout("ops.skip_op._SkipDataset", "Skip", "skip", "SkipDataset", ("count",)),
    "Shard": Layout("ops.shard_op._ShardDataset", "Shard", "shard", "ShardDataset", ("num_shards", "index")),
    "Unique": Layout("ops.unique_op._UniqueDataset", "Unique", "unique", "UniqueDataset"),
    "IgnoreErrors": Layout(
        "ops.ignore_errors_op._IgnoreErrorsDataset", "IgnoreErrors", "ignore_errors", "IgnoreErrorsDataset",
        ("log_warning",), defaults={"log_warning": False}),
    "AssertCardinality": Layout(
        "experimental.ops.cardinality._AssertCardinalityDataset", "AssertCardinality", "assert_cardinality",
        "AssertCardinalityDataset", (), ("expected_cardinality",),
        more=lambda node: {"cardinality": node._expected_cardinality}),
    "ParseExample": Layout(
        "experimental.ops.parsing_ops._ParseExampleDataset", "ParseExample", "parse_example_dataset",
        "ParseExampleDatasetV2", ("num_parallel_calls", "deterministic", *FEATURES, *RAGGED_FEATURES),
        ("features", "dense_types")),
    "Zip": Layout(
        "ops.zip_op._ZipDataset", "Zip", "zip", "ZipDataset", (), ("datasets",),
        more=lambda node: {"input_datasets": _variants(node._inputs())}),
    "Concatenate": Layout(
        "ops.concatenate_op._ConcatenateDataset", "Concatenate", "concatenate", "ConcatenateDataset",
        more=lambda node: {"another_dataset": node._dataset_to_concatenate._variant_tensor}),
    "Choose": Layout(
        "ops.directed_interleave_op._DirectedInterleaveDataset", "Choose", "choose_from_datasets",
        "DirectedInterleaveDataset", ("stop_on_empty_dataset",), more=_choices),
}
# We only build this layout, and never read it.
FUSED_BATCH = Layout(
    "experimental.ops.batching._MapAndBatchDataset", "Batch", "batch", "MapAndBatchDataset",
    (*BATCH, "num_parallel_calls"), (), MAPPED, more=lambda node: {"preserve_cardinality": True})
# fmt: on

# Sources hold no state between iterators, so every copy of a pipeline can share them.
SOURCES = {
    "ops.from_tensor_slices_op._TensorSliceDataset": ("Slices", "from_tensor_slices"),
    "ops.from_tensors_op._TensorDataset": ("Tensors", "from_tensors"),
    "ops.from_sparse_tensor_slices_op._SparseTensorSliceDataset": ("Slices", "from_sparse_tensor_slices"),
    "experimental.ops.from_list._ListDataset": ("Slices", "from_list"),
    "ops.range_op._RangeDataset": ("Range", "range"),
    "experimental.ops.readers.CsvDatasetV2": ("Files", "CsvDataset"),
    "ops.load_op._LoadDataset": ("Files", "load"),
}

# These wrap a flat_map or interleave over file names.
READERS = {
    "ops.readers.TFRecordDatasetV2": "TFRecordDataset",
    "ops.readers.TextLineDatasetV2": "TextLineDataset",
    "ops.readers.FixedLengthRecordDatasetV2": "FixedLengthRecordDataset",
}
