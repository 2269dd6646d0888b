"""Finds where a NaN arose: in the data, in the forward pass, or in the gradient of the step before."""

import math
import re
from typing import Any, NamedTuple

import torch

from stepsight.checking.pytorch import operators
from stepsight.checking.pytorch.batches import tensors_in
from stepsight.checking.pytorch.graph import Graph, operator_of, order_of, saved_tensors
from stepsight.checking.pytorch.loaders import Batch
from stepsight.checking.pytorch.models import Models, Names, listed, parameters_of
from stepsight.checking.pytorch.probe import Probe
from stepsight.checking.pytorch.readings import is_real

BLOW_UP, FEW_SUSPECTS = 100, 3
IN_GRADIENT = "It arose in a gradient: the loss of the step before was finite, but its update spoilt "
LOWER_THE_RATE = "Lower the learning rate, and clip gradients with `clip_grad_norm_`."
# A squared error of this size is that of targets in the hundreds.
HUGE_FIRST_LOSS = 1e4
SCALE_THE_TARGETS = (
    "The loss was huge from the start. Standardise the targets and the inputs, and average the loss instead of summing "
    "it. If it still grows, lower the learning rate."
)
RISKY = ("Log", "Log2", "Log10", "Div", "Acos", "Asin", "Sqrt", "Rsqrt", "Exp")
# A loop that reads ahead trains on the batch before the latest.
BATCHES_IN_USE = 2
CHECK_THE_DATA = "Look for NaN or infinity in that step's inputs and targets, and in the code that prepares them."
ASK_PYTORCH = (
    "Run that step under `torch.autograd.detect_anomaly()`, which names the operator. Guard `log`, `sqrt` and "
    "divisions, and under float16 use loss scaling or bfloat16."
)


class Place(NamedTuple):
    operator: str
    module: str | None
    line: str | None


class Origin(NamedTuple):
    sentence: str
    advice: str
    line: str | None
    is_in_data: bool = False
    is_proven: bool = False
    """An operator was seen to get input for which it has no finite result."""
    is_blow_up: bool = False


class Scene(NamedTuple):
    """What is left of the step whose loss was NaN. A GPU's loss is read when the step is over."""

    batches: list[Batch]
    root: Any = None
    """The loss's node, if its backward pass is still to come."""
    had_spoilt_weight: bool = False
    """For a step that is over: one weight was read along with the loss, and was not finite."""


class Origins:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._layouts: dict[int, list[Place]] = {}
        """By a graph's size, where its nodes were made."""
        self._has_no_hooks: bool | None = None
        """Whether whole forward passes were followed, and none of them hooked its saved tensors."""
        self.first_loss: float | None = None
        self.last_loss = math.nan

    def inspect_layout(self, probe: Probe, graph: Graph, names: Names) -> None:
        is_clear = probe.events_left > 0 and bool(probe.calls) and not probe.hooks_saved_tensors
        self._has_no_hooks = is_clear and self._has_no_hooks is not False
        places = (probe.place_of(order_of(node)) for node in graph.nodes)
        self._layouts[len(graph.nodes)] = [
            Place(operator_of(node), names.of_module(call.module) if call else None, line)
            for node, (call, line) in zip(graph.nodes, places, strict=True)
        ]

    def spoilt_weights(self) -> list[Any]:
        """This waits for the device, but only after the loss has been NaN."""
        weights = (one for optimizer, _ in self._models.optimizers.items() for one in parameters_of(optimizer))
        return [one for one in weights if is_real(one) and not _is_finite(one)]

    def inspect_origin(self, scene: Scene) -> Origin:
        spoilt = [] if scene.root is None else self.spoilt_weights()
        is_spoilt = bool(spoilt) or scene.had_spoilt_weight
        has_grown = bool(self.first_loss and abs(self.last_loss) > BLOW_UP * abs(self.first_loss))
        in_data = self._in_earlier_batch(scene.batches) if is_spoilt else self._in_batch(scene.batches)
        if has_grown and (is_spoilt or not in_data):
            grown = f"It had grown from {self.first_loss:.3g} to {self.last_loss:.3g}, and then overflowed."
            advice = SCALE_THE_TARGETS if abs(self.first_loss or 0) > HUGE_FIRST_LOSS else LOWER_THE_RATE
            return Origin(grown, advice, None, is_blow_up=True)
        if scene.root is None:
            return in_data or self._afterwards(scene)
        graph = Graph(scene.root)
        names = self._models.names(leaf for leaf, _ in graph.parameters.values())
        places = self._places(graph, names)
        if spoilt:
            return in_data or self._in_gradient(spoilt, graph, names, places)
        is_as_followed = any(place.line for place in places.values())
        origin = _in_forward_pass(graph, places, has_no_hooks=is_as_followed and bool(self._has_no_hooks))
        # The model may mask the batch's bad value.
        return origin if origin.is_proven else in_data or origin

    def _afterwards(self, scene: Scene) -> Origin:
        """The step's values are gone, so only the operators that it runs can be named."""
        is_gradient = scene.had_spoilt_weight and not math.isnan(self.last_loss)
        risky = ("Sqrt", "Acos", "Asin") if is_gradient else RISKY
        places = (place for layout in self._layouts.values() for place in layout)
        suspects = {(one.operator, one.line): one for one in places if one.operator in risky and one.line}
        sentence = IN_GRADIENT + "the weights." if is_gradient else ""
        if 0 < len(suspects) <= FEW_SUSPECTS:
            named = listed([f"{_described(place)} at {place.line}" for place in suspects.values()])
            sentence += f" Of the step's operators, {named} could have caused it."
        return Origin(sentence.strip(), ASK_PYTORCH, None)

    def _in_batch(self, batches: list[Batch]) -> Origin | None:
        sound = 0 if math.isnan(self.last_loss) else max(1, len(batches) - BATCHES_IN_USE)
        if not (found := _new_bad_value(batches[:sound], batches[sound:])):
            return None
        advice = (
            "Drop or fill in such values when the data is loaded. A column with no spread gives NaN when it is "
            "standardised."
        )
        return Origin(f"It arose in the data: {found[0]}.", advice, found[1].line, is_in_data=True)

    def _in_earlier_batch(self, batches: list[Batch]) -> Origin | None:
        """`nanmean` and `where` keep a NaN out of the loss, but not out of its gradient."""
        earlier = [] if math.isnan(self.last_loss) else batches[:-1]
        if not (found := _new_bad_value(earlier[:-BATCHES_IN_USE], earlier[-BATCHES_IN_USE:])):
            return None
        sentence = f"{IN_GRADIENT}the weights. The likely cause is the data: {found[0]}."
        advice = (
            "Drop or fill in such values before any arithmetic. Masking the result, with `nanmean`, `where` or an "
            "index, does not keep them out of the gradient."
        )
        return Origin(sentence, advice, found[1].line, is_in_data=True)

    def _places(self, graph: Graph, names: Names) -> dict[Any, Place]:
        """A step's graph is usually that of the step which was followed. Otherwise only the weights tell the module."""
        layout = self._layouts.get(len(graph.nodes), [])
        if [place.operator for place in layout] == list(map(operator_of, graph.nodes)):
            return dict(zip(graph.nodes, layout, strict=True))
        places = {node: Place(operator_of(node), None, None) for node in graph.nodes}
        for key, (_, node) in graph.parameters.items():
            node = graph.consumers[node] if operator_of(node) in ("T", "ToCopy") else node
            if node is not None and key in names.owners:
                places[node] = Place(operator_of(node), names.of_module(names.owners[key]), None)
        return places

    def _in_gradient(self, spoilt: list[Any], graph: Graph, names: Names, places: dict[Any, Place]) -> Origin:
        weights = names.list_parameters(spoilt)
        if math.isnan(self.last_loss):
            advice = "Check how the weights are initialised, and the checkpoint that they are loaded from."
            return Origin(f"The weights were not finite from the start: {weights}.", advice, None)
        sentence = f"{IN_GRADIENT}{weights}."
        if any(one.dtype == torch.float16 for one in spoilt):
            advice = "Keep the weights in float32 and use `torch.autocast`: Adam's epsilon is 0 in float16."
            # The gradients may well have been finite.
            spoilt_by = f"The loss of the step before was finite, but its update, in float16, spoilt {weights}."
            return Origin(spoilt_by, advice, None)
        steep = [places[node] for node in graph.nodes if operators.is_steep(node)]
        if len({(place.operator, place.line) for place in steep}) != 1:
            advice = (
                f"Run these steps under `torch.autograd.detect_anomaly()`, which names the operator. {LOWER_THE_RATE}"
            )
            return Origin(sentence, advice, None)
        place = steep[0]
        point, remedy = operators.STEEP_AT[place.operator]
        where = f"The likely cause is {_described(place)}, whose derivative is infinite at {point}."
        return Origin(f"{sentence} {where}", remedy, place.line)


def _in_forward_pass(graph: Graph, places: dict[Any, Place], *, has_no_hooks: bool) -> Origin:
    """Autograd keeps many values of the forward pass. The first bad one shows where, or soon after where, it arose."""
    finite: set[Any] = set()
    hidden: set[Any] = set()
    for node in graph.nodes:
        if (kept := saved_tensors(node, has_no_hooks=has_no_hooks)) is None:
            hidden.add(node)
        saved = {name: tensor for name, tensor in (kept or {}).items() if is_real(tensor)}
        place, arose = places[node], "The weights were finite. It arose in the forward pass,"
        bad = {name for name, tensor in saved.items() if operators.is_spoilt(node, name, tensor)}
        inputs = {name for name in bad if not name.startswith("result")}
        producers = [one for one, _ in node.next_functions if one in places and _is_computed(one, places)]
        if inputs and (finite.issuperset(producers) or any(operators.is_constant(node, name) for name in inputs)):
            sentence = (
                f"It arose in the data, or in code without gradients: {_described(place)} already gets a bad value."
            )
            return Origin(sentence, CHECK_THE_DATA, place.line, is_in_data=True)
        if not inputs and (remedy := operators.remedy_for_input(node, saved)):
            return Origin(f"{arose} in {_described(place)}.", remedy, place.line, is_proven=True)
        if bad or node is graph.root:
            remedy = None if inputs or not bad else operators.remedy_for_result(node)
            if _suspects(node, finite, places) & hidden:
                sentence = "The weights were finite, so it arose in that step's data or forward pass."
                return Origin(sentence, ASK_PYTORCH, None)
            if remedy:
                return Origin(f"{arose} at or near {_described(place)}.", remedy, place.line)
            where = f"{'before' if inputs else 'at or before'} {_described(place)}"
            sentence = f"The weights were finite. It arose in that step's data or forward pass, {where}."
            return Origin(sentence, f"{CHECK_THE_DATA} {ASK_PYTORCH}", place.line)
        if "result" in saved:
            finite.add(node)
        if saved.keys() & {"self", "input", "mat1"}:
            finite.update(producers[:1])
    raise AssertionError("the root is a node of its graph")


def _is_computed(node: Any, places: dict[Any, Place]) -> bool:
    """False for a weight that is only transposed or cast."""
    return operator_of(node) not in ("T", "ToCopy") or any(
        one in places and _is_computed(one, places) for one, _ in node.next_functions
    )


def _suspects(node: Any, finite: set[Any], places: dict[Any, Place]) -> set[Any]:
    """The nodes since the last values that are known to be finite."""
    suspects, waiting = {node}, [node]
    while waiting:
        for producer, _ in waiting.pop().next_functions:
            if producer in places and producer not in finite and producer not in suspects:
                suspects.add(producer)
                waiting.append(producer)
    return suspects


def _described(place: Place) -> str:
    operator = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", place.operator).lower()
    name = "the compiled model" if place.operator == "CompiledFunction" else f"`{operator}`"
    return f"{name} of {place.module}" if place.module else name


def _new_bad_value(sound: list[Batch], suspects: list[Batch]) -> tuple[str, Batch] | None:
    """Says where it is. A part that was bad in a sound batch too marks missing values that way, and the model copes."""
    masked = {path for batch in sound for path, _ in _bad_parts(batch)}
    for batch in suspects:
        for path, part in _bad_parts(batch):
            # Minus infinity is also what masks are made of, so it counts only where it is new.
            if path not in masked and (sound or not (part.isneginf() | part.isfinite()).all()):
                return _located(batch, path, part), batch
    return None


def _bad_parts(batch: Batch) -> list[tuple[str, Any]]:
    return [(path, part) for path, part in tensors_in(batch.content) if is_real(part) and not _is_finite(part)]


def _located(batch: Batch, path: str, tensor: Any) -> str:
    position = (~tensor.isfinite()).nonzero()[0].tolist()
    what = "NaN" if tensor[tuple(position)].isnan() else "infinite"
    has_indices = type(batch.indices) is list and position and len(batch.indices) == len(tensor)
    index = batch.indices[position[0]] if has_indices else None
    sample = f", which comes from sample {index} of the dataset" if type(index) is int else ""
    return f"in batch {batch.number:,} of epoch {batch.epoch:,}, `{path}{position or ''}` is {what}{sample}"


def _is_finite(tensor: Any) -> bool:
    return bool(tensor.detach().isfinite().all())
