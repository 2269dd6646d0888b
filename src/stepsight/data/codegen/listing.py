"""Writes a pipeline as plain tf.data code.

It is pasted where the original was built, so it uses only names from there.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import replace
from typing import Any

import tensorflow as tf

from stepsight.data.codegen import loaders
from stepsight.data.codegen.quoting import Quoter, UnwritableError
from stepsight.data.codegen.scopes import Scope
from stepsight.tfgraph import reading
from stepsight.tfgraph.functions import transcribing
from stepsight.tfgraph.stage import Stage

_POSITIONAL = {
    "Batch": ("batch_size",),
    "Prefetch": ("buffer_size",),
    "Repeat": ("count",),
    "Take": ("count",),
    "Skip": ("count",),
    "Shard": ("num_shards", "index"),
    "Shuffle": ("buffer_size",),
    "Window": ("size", "shift", "stride", "drop_remainder"),
    "Unbatch": (),
    "Unique": (),
    "IgnoreErrors": (),
}
# Each of these builds several stages, which are easiest to read as the original call.
_LOADERS = ("list_files", "from_generator", "counter", "TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset")
_COMPOUND = ("bucket_by_sequence_length", "apply")
_CHANGED_INSIDE = "# Stepsight also changes stages inside that call, which plain tf.data cannot."
_OPTION_GROUPS = ("autotune", "experimental_optimization", "experimental_distribute", "threading")


def plain_code(root: Stage) -> str:
    quoter, root = Quoter(root), _with_writable_splits(root)
    listings, obstacles = [], []
    places: list[Scope | None] = [*quoter.places()]
    for place in places or [None]:
        quoter.place = place
        try:
            listings.append(_Listing(root, quoter))
        except UnwritableError as error:
            obstacles.append(error.stage)
    if not listings:
        return f"# Plain tf.data cannot be written for this plan, because of {obstacles[0]}. Keep calling optimize."
    return min(listings, key=lambda listing: listing.fallbacks).text


def _with_writable_splits(root: Stage) -> Stage:
    """A map whose halves cannot be written out is listed whole, without the cache between them."""
    done: dict[Stage, Stage] = {}
    for stage in root.walk():
        new = stage.on(*(done[upstream] for upstream in stage.inputs))
        head = next((upstream for upstream in reversed(list(new.walk())) if upstream.label == "head of map"), None)
        if stage.label == "tail of map" and head is not None:
            halves = (transcribing.as_python(half.function, "f", half.input.spec) for half in (head, stage))
            if None in halves:
                plain = ("# Stepsight also caches the first half of this map.", "{ds} = {ds}.map({functions[0]})")
                whole = reading.read(stage.original).functions
                new = replace(stage, label="map", functions=whole, inputs=head.inputs, plain=plain, parts=())
        done[stage] = new
    return done[root]


class _Listing:
    def __init__(self, root: Stage, quoter: Quoter) -> None:
        self._root, self._quoter = root, quoter
        self._definitions: list[str] = []
        self._lines: list[str] = []
        self._names: dict[Stage, str] = {}
        self._loaders: dict[str, str] = {}
        self._taken = {"ds"}
        self.fallbacks = 0
        """How many parts had to be generated because the user's own code could not be quoted."""
        self._emit(root, "ds")
        scope = quoter.place
        heading = [f"# For the body of {scope.nodes[-1].name}()."] if scope and hasattr(scope.nodes[-1], "name") else []
        heading += ["import tensorflow as tf"] if scope and not scope.owner("tf") else []
        self.text = "\n".join([*heading, *self._definitions, *self._lines])

    def _fresh(self, stem: str) -> str:
        name = next(name for n in range(1, 10**6) if (name := stem if n == 1 else f"{stem}{n}") not in self._taken)
        self._taken.add(name)
        return name

    def _emit(self, stage: Stage, name: str) -> str:
        """Write the lines that leave this stage in a variable, and return that variable."""
        if stage in self._names:
            return self._names[stage]
        if sum(upstream is stage for other in self._root.walk() for upstream in other.inputs) > 1:
            name = self._fresh("shared")
        lines, definitions, names, loaded = self._lines[:], self._definitions[:], dict(self._names), dict(self._loaders)
        try:
            self._write(stage, name)
        except UnwritableError as error:
            self._lines, self._definitions, self._names, self._loaders = lines, definitions, names, loaded
            self._write_as_statement(stage, name, error)
        self._names[stage] = name
        return name

    def _write(self, stage: Stage, name: str) -> None:
        if (whole := loaders.as_loader_call(stage, self._root, self._quoter)) is not None:
            if whole.input is None:
                self._lines.append(f"{name} = {loaders.loading(stage, whole.call, self._root, self._quoter)}")
            else:
                arguments = self._quoter.arguments(stage, whole.call)
                self._lines.append(f"{name} = {self._emit(whole.input, name)}.{stage.loader}({arguments})")
            self._lines += [_CHANGED_INSIDE] * whole.is_changed
        elif stage.label in _LOADERS or not stage.inputs:
            self._lines += [f"{name} = {self._as_source(stage)}", *self._retuned_reader(stage, name)]
        elif len(stage.inputs) > 1:
            self._lines.append(f"{name} = {self._joined(stage, name)}")
        else:
            compound = self._as_compound(stage)
            upstream = self._emit(compound[0] if compound else stage.input, name)
            self._lines += [f"{name} = {upstream}"] if upstream != name else []
            self._lines += [f"{name} = {name}.{compound[1]}"] if compound else self._applied(stage, name)

    def _write_as_statement(self, stage: Stage, name: str, error: UnwritableError) -> None:
        """Quote the whole source line, if this is the last stage of a library call such as `tfds.load`."""
        later = [other for other in self._root.walk() if other is not stage and stage in other.walk() and other.site]
        if any(other.site == stage.site for other in set(self._root.walk()) - set(stage.walk())):
            raise error
        try:
            self._lines.append(f"{name} = {self._quoter.statement(stage, next(iter(later), None))}")
        except UnwritableError:
            raise error from None
        self._lines += [_CHANGED_INSIDE] * any(map(loaders.is_changed, stage.walk()))
        self.fallbacks += len(list(stage.walk()))

    def _as_source(self, stage: Stage) -> str:
        with suppress(UnwritableError):
            return self._quoted_source(stage)
        if stage.kind == "Random":
            seed = stage.setting("seed2") if stage.setting("seed") or stage.setting("seed2") else None
            return f"tf.data.Dataset.random({seed}, rerandomize_each_iteration={stage.settings['rerandomize']})"
        if stage.kind == "Range" and stage.settings:
            bounds = ", ".join(str(stage.setting(key)) for key in ("start", "stop", "step"))
            return f"tf.data.Dataset.range({bounds}, output_type=tf.{stage.spec.dtype.name})"
        if (listed := loaders.as_listed(stage, self._root, self._quoter)) is not None:
            return listed[1].format(loaded=self._loaded(loaders.loading(stage, listed[0], self._root, self._quoter)))
        is_data = stage.label in ("from_tensor_slices", "from_tensors")
        if not is_data or (values := transcribing.as_literal(stage.settings["tensors"], stage.spec)) is None:
            raise UnwritableError(stage)
        self.fallbacks += 1
        return f"tf.data.Dataset.{stage.label}({values})"

    def _quoted_source(self, stage: Stage) -> str:
        call = self._quoter.call(stage, stage.label) or self._quoter.call(stage, "list_files", "counter")
        is_common_name = stage.label in ("random", "range", "load")
        if call is None or stage.kind == "Unknown" or (is_common_name and "Dataset." not in ast.unparse(call.func)):
            raise UnwritableError(stage)
        # In a loop, one line makes several sources, and its names now hold the values of the last.
        twins = (s for s in self._root.walk() if s.original is not stage.original and s.label == stage.label)
        if any(self._quoter.call(clone, clone.label) is call for clone in twins):
            raise UnwritableError(stage)
        if getattr(call.func, "attr", None) == "list_files":
            # The shuffle that list_files adds is written as a separate stage.
            pattern = self._quoter.text(stage, [*call.args, *call.keywords][0])
            return f"{self._quoter.text(stage, call.func)}({pattern}, shuffle=False)"
        return self._quoter.text(stage, call)

    def _loaded(self, call: str) -> str:
        """The variable that holds a loader's result, which its file names and labels share."""
        if call not in self._loaders:
            self._loaders[call] = name = self._fresh("loaded")
            self._definitions.append(f"{name} = {call}")
        return self._loaders[call]

    def _retuned_reader(self, stage: Stage, name: str) -> list[str]:
        was_retuned = "reader" in stage.settings and stage.layout not in ("FlatMap", "LegacyInterleave")
        return [
            "# Stepsight also opens the next files early, which plain tf.data cannot do in this order."
        ] * was_retuned

    def _as_compound(self, stage: Stage) -> tuple[Stage, str] | None:
        """The input and the call of a TensorFlow helper that builds several stages, if this is the last of them."""
        is_ours = stage.plain or stage.original is None
        if stage.kind == "Batch" and stage.loader == "ragged_batch":
            call = self._quoter.call(stage, "ragged_batch")
            settings = ", ".join([_value(stage, "batch_size"), *_keywords(stage)])
            return stage.input, f"ragged_batch({self._quoter.arguments(stage, call) if call else settings})"
        if is_ours or stage.kind not in ("GroupByWindow", "StoredCache"):
            return None
        call = self._quoter.call(stage, *_COMPOUND)
        return (
            (stage.input, f"{getattr(call.func, 'attr', 'apply')}({self._quoter.arguments(stage, call)})")
            if call
            else None
        )

    def _joined(self, stage: Stage, name: str) -> str:
        if stage.kind == "Zip" and stage.inputs[0].label == "enumerate":
            call = self._quoter.call(stage, "enumerate")
            return (
                f"{self._emit(stage.inputs[1], name)}.enumerate({self._quoter.arguments(stage, call) if call else ''})"
            )
        names = [self._emit(upstream, self._fresh("part")) for upstream in stage.inputs]
        if stage.kind == "Concatenate":
            return f"{names[0]}.concatenate({names[1]})"
        if stage.kind == "Zip":
            layout = tf.nest.pack_sequence_as(stage.settings["datasets"], [_Unquoted(one) for one in names])
            return f"tf.data.Dataset.zip({layout!r})"
        stop = stage.setting("stop_on_empty_dataset")
        return (
            f"tf.data.Dataset.choose_from_datasets([{', '.join(names[1:])}], {names[0]}, stop_on_empty_dataset={stop})"
        )

    def _applied(self, stage: Stage, name: str) -> list[str]:
        if stage.loader == "ragged_batch":
            # The ragged_batch call is written at its batch stage, wherever its map has been moved.
            return []
        if stage.plain:
            parts = (stage.parts or (stage,)) if any("{functions" in line for line in stage.plain) else ()
            functions = [self._function(part) for part in parts]
            return [line.format(ds=name, functions=functions) for line in stage.plain if line]
        if stage.kind == "Options":
            settings = _options_set(stage.settings["options"])
            return ["options = tf.data.Options()", *settings, f"{name} = {name}.with_options(options)"]
        if stage.kind in ("Restructure", "ThreadPool"):
            return []
        return [f"{name} = {name}.{self._method(stage)}"]

    def _method(self, stage: Stage) -> str:
        if stage.kind in ("Map", "Interleave", "FlatMap", "Filter", "TakeWhile"):
            label = {"Map": "map", "Interleave": "interleave"}.get(stage.kind, stage.label)
            return f"{label}({', '.join([self._function(stage), *_keywords(stage)])})"
        if stage.kind == "Cache":
            return f"cache({repr(_text(stage.setting('filename'))) if stage.setting('filename') else ''})"
        if stage.kind == "AssertCardinality":
            return f"apply(tf.data.experimental.assert_cardinality({stage.setting('expected_cardinality')}))"
        if stage.kind in _POSITIONAL and stage.layout not in ("PaddedBatch", "SparseBatch"):
            values = [_value(stage, key) for key in _POSITIONAL[stage.kind]]
            is_forever = stage.kind == "Repeat" and stage.setting("count") < 0
            return f"{stage.label}({', '.join([*([] if is_forever else values), *_keywords(stage)])})"
        call = self._quoter.call(stage, stage.label)
        if call is None:
            raise UnwritableError(stage)
        return f"{stage.label}({self._quoter.arguments(stage, call)})"

    def _function(self, stage: Stage) -> str:
        is_half = stage.label in ("head of map", "tail of map")
        if not is_half and (stage.function.users_python is None or not self._varies(stage)):
            call = self._quoter.call(stage, stage.label, "flat_map")
            with suppress(UnwritableError):
                if call is not None and call.args:
                    return self._quoter.text(stage, call.args[0])
            with suppress(UnwritableError):
                return self._quoter.function_of(stage)
        return self._defined(stage)

    def _varies(self, stage: Stage) -> bool:
        """Whether the same source text made different functions that we can generate, as a lambda in a loop does."""
        code = getattr(stage.function.users_python, "__code__", None)
        mapping = (part for other in self._root.walk() for part in other.parts or (other,) if len(part.functions) == 1)
        twins = [part for part in mapping if code and getattr(part.function.users_python, "__code__", None) is code]
        if len({id(clone.function.users_python) for clone in twins}) < 2:
            return False
        texts = [transcribing.as_python(clone.function, "f", clone.input.spec) for clone in twins]
        return None not in texts and any(text != texts[0] for text in texts)

    def _defined(self, stage: Stage) -> str:
        """Generate a `def` for a function that has no name where the code is pasted, such as half of a split map."""
        half = stage.label.partition(" of ")[0] if " of " in stage.label else "step"
        name = self._fresh(f"{(stage.function.name or 'library').strip('<>')}_{half}")
        if (lines := transcribing.as_python(stage.function, name, stage.input.spec)) is None:
            raise UnwritableError(stage)
        self._definitions += [*lines, ""]
        self.fallbacks += 1
        return name


class _Unquoted(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _text(value: bytes | str) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _value(stage: Stage, key: str) -> str:
    value = stage.setting(key)
    is_tunable = key in ("num_parallel_calls", "cycle_length") or stage.kind == "Prefetch"
    return "tf.data.AUTOTUNE" if is_tunable and value == tf.data.AUTOTUNE else repr(value)


def _keywords(stage: Stage) -> list[str]:
    settings = stage.settings
    words = [f"{key}={_value(stage, key)}" for key in ("cycle_length", "num_parallel_calls") if key in settings]
    if "block_length" in settings and stage.setting("block_length") != 1:
        words.append(f"block_length={stage.setting('block_length')}")
    if settings.get("deterministic") in ("true", "false"):
        words.append(f"deterministic={settings['deterministic'] == 'true'}")
    if stage.kind == "Batch" and stage.setting("drop_remainder"):
        words.append("drop_remainder=True")
    if stage.kind == "Shuffle":
        # `seed` is the global seed, which the pasted code gets in the same way as the original. `seed2` is the user's.
        words += [f"seed={stage.setting('seed2')}"] if stage.setting("seed") or stage.setting("seed2") else []
        words += [] if stage.setting("reshuffle_each_iteration") else ["reshuffle_each_iteration=False"]
    return words


def _options_set(options: Any, prefix: str = "options", defaults: Any = None) -> list[str]:
    defaults = tf.data.Options() if defaults is None else defaults
    lines = []
    for name in (name for name in dir(type(options)) if isinstance(getattr(type(options), name), property)):
        if name in ("experimental_deterministic", "experimental_threading", "framework_type", "dataset_name"):
            continue
        value, default = getattr(options, name), getattr(defaults, name)
        if name in _OPTION_GROUPS:
            lines += _options_set(value, f"{prefix}.{name}", default)
        elif value != default:
            is_enum = hasattr(value, "name")
            text = f"tf.data.experimental.{type(value).__name__}.{value.name}" if is_enum else repr(value)
            lines.append(f"{prefix}.{name} = {text}")
    return lines
