"""`loss-input`: probabilities where logits are due, or the reverse, and targets that are out of range or broadcast."""

import functools
import math
import re
from typing import Any

import torch

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking import target_range
from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.graph import Graph, operator_of, order_of, producer_of, shape_of
from stepsight.checking.pytorch.probe import LossCall, Probe
from stepsight.checking.pytorch.readings import Readings, is_real
from stepsight.checking.user_code import user_file
from stepsight.model.finding import Severity

RULE = "loss-input"
ELEMENTWISE = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
# What a model's last layer is made of. A compiled model shows only as one node.
RAW_SCORES = ("Addmm", "Mm", "Linear", "Convolution", "Relu", "CompiledFunction")
# Half precision keeps about three digits.
ROUNDING = 0.02
SAMPLED_ROWS = 8
# A line that makes a row of one side means to compare all pairs.
MAKES_A_ROW = re.compile(r"\[None\b|unsqueeze\(0\)|\.T\b|\.t\(\)|(view|reshape)\(1,")


def inspect_losses(checker: Checker, readings: Readings, probe: Probe, graph: Graph) -> None:
    # A loss that is only a metric is not in the graph.
    for call in (one for one in probe.losses if is_real(one.input) and graph.has_node_among(one.orders)):
        if call.function in ELEMENTWISE:
            _check_shapes(checker, call)
        else:
            _Scores(checker, probe, graph, call).check(readings)
    _check_differences(checker, probe, graph)


class _Scores:
    def __init__(self, checker: Checker, probe: Probe, graph: Graph, call: LossCall) -> None:
        self._checker, self._call = checker, call
        self._node = producer_of(call.input.grad_fn)
        self._operator = operator_of(self._node)
        # Beside a proper cross entropy of the same scores, `nll_loss` picks the label's probability for another term.
        self._is_second_term = call.function == "nll_loss" and _has_logarithm_too(self._node, graph)
        is_activation = self._operator in ("Softmax", "Sigmoid", "LogSoftmax")
        self._made_at = probe.place_of(order_of(self._node))[1] if is_activation else None
        self._loss = (
            f"`{call.function}`{f' at {call.line}' if call.line and self._made_at not in (None, call.line) else ''}"
        )

    def check(self, readings: Readings) -> None:
        function, operator, scores = self._call.function, self._operator, self._call.input
        if function == "kl_div" and not self._call.has_log_target and is_real(self._call.target):
            with torch.no_grad():
                readings.read(_some_rows(self._call.target).min(), self._judge_target)
        elif is_real(self._call.target) and self._call.target.dim():
            self._check_target_range(readings)
        if function == "cross_entropy" and scores.dim() > 1 and scores.shape[1] == 1:
            self._check_single_class()
        elif function in ("cross_entropy", "binary_cross_entropy_with_logits"):
            if operator in ("Softmax", "Sigmoid"):
                self._report_probabilities(f"the output of a {operator.lower()}")
            elif function == "cross_entropy" and scores.dim() > 1:
                with torch.no_grad():
                    rows = _some_rows(scores).float()
                    readings.read(torch.stack([rows.min(), (rows.sum(1) - 1).abs().max()]), self._judge_sums)
        # Without a reduction, `nll_loss` is also a way to pick each row's value for its label.
        elif function == "kl_div" or self._call.reduction != "none":
            if operator in ("Softmax", "Sigmoid"):
                self._report_no_logarithms(
                    f"the output of a {operator.lower()}", f"Use `log_{operator.lower()}` there."
                )
            elif operator in RAW_SCORES:
                with torch.no_grad():
                    readings.read(_some_rows(scores).max(), self._judge_largest)
            elif function == "nll_loss" and self._is_over_batch():
                self._report(
                    f"`log_softmax` runs over dimension 0, which is the batch, but {self._loss} expects it to run over "
                    "each sample's classes.",
                    "Pass `dim=1` to it.",
                )
        self._node = self._call.input = None

    def _check_target_range(self, readings: Readings) -> None:
        """A policy gradient gives `cross_entropy` advantages, and a mask or a weight may drop a label such as -1."""
        call, judge = self._call, None
        is_binary = call.function == "binary_cross_entropy_with_logits"
        if call.target.requires_grad and not call.input.requires_grad:
            judge = self._judge_swapped if is_binary or call.function == "cross_entropy" else None
        elif is_binary and call.reduction != "none" and not call.has_weight:
            judge = self._judge_labels
        if judge:
            readings.read(torch.stack(torch.aminmax(call.target.detach())), judge)

    def _judge_labels(self, extremes: list[float]) -> None:
        target_range.judge(self._checker, self._call.function, extremes, self._call.line)

    def _judge_swapped(self, extremes: list[float]) -> None:
        if extremes[0] < -ROUNDING or extremes[1] > 1 + ROUNDING:
            self._checker.report(
                RULE,
                "error",
                f"{target_range.described(self._call.function, extremes)} They are the model's output, so the "
                "arguments are swapped.",
                "Pass the model's output first, and the target second.",
                source=self._call.line,
            )

    def _is_over_batch(self) -> bool:
        scores = self._call.input
        is_direct = self._operator == "LogSoftmax" and scores.grad_fn is self._node
        # A contrastive loss goes over both the rows and the columns of a square.
        return is_direct and scores.dim() == 2 and len(scores) != scores.shape[1] and self._node._saved_dim == 0

    def _check_single_class(self) -> None:
        """A contrastive loss has as many classes as samples, and its last batch may hold one."""
        if len(self._call.input) > 1:
            self._checker.report(
                RULE,
                "error",
                f"`cross_entropy` gets scores of shape {list(self._call.input.shape)}, with a single class in "
                "dimension 1. The softmax of one value is always 1, so the loss is 0 and gives no gradient.",
                "Use `binary_cross_entropy_with_logits` for one output, or give the model an output for each class.",
                source=self._call.line,
            )

    def _judge_target(self, smallest: float) -> None:
        if smallest < -ROUNDING:
            self._checker.report(
                RULE,
                "error",
                f"`kl_div` expects probabilities as its target, but gets values down to {smallest:.2g}. It takes "
                "their logarithm, which is NaN.",
                "Give it the target's `softmax`, or its `log_softmax` with `log_target=True`.",
                source=self._call.line,
            )

    def _judge_sums(self, values: list[float]) -> None:
        if values[0] >= 0 and values[1] < ROUNDING / 2:
            self._report_probabilities("values that lie between 0 and 1 and add up to 1")

    def _judge_largest(self, largest: float) -> None:
        if ROUNDING < largest < math.inf:
            given = f"values of up to {largest:.2g}, where a log-probability is never above 0"
            other = ", or use `cross_entropy`" if self._call.function == "nll_loss" else ""
            self._report_no_logarithms(given, f"End the model with `log_softmax`{other}.")

    def _report_probabilities(self, given: str) -> None:
        applied = "softmax" if self._call.function == "cross_entropy" else "sigmoid"
        self._report(
            f"{self._loss} expects logits, but gets {given}. It applies a {applied} itself, so the loss cannot come "
            "near zero and the gradients are too small.",
            f"Pass the last layer's raw output to the loss. Apply the {applied} only where you need probabilities.",
        )

    def _report_no_logarithms(self, given: str, advice: str) -> None:
        evidence = f"{self._loss} expects log-probabilities, but gets {given}. What it minimises is another loss."
        self._report(evidence, advice.replace("log_sigmoid", "logsigmoid"))

    def _report(self, evidence: str, advice: str) -> None:
        severity: Severity = "info" if self._is_second_term else "error"
        self._checker.report(RULE, severity, evidence, advice, source=self._made_at or self._call.line)


def _has_logarithm_too(softmax: Any, graph: Graph) -> bool:
    logarithms = (one for one in graph.nodes if operator_of(one) == "LogSoftmax")
    return operator_of(softmax) == "Softmax" and any(one.next_functions == softmax.next_functions for one in logarithms)


def _some_rows(scores: Any) -> Any:
    """A language model's scores can fill much of a GPU."""
    return scores[tuple(slice(None if axis == 1 else SAMPLED_ROWS) for axis in range(scores.dim()))]


def _check_shapes(checker: Checker, call: LossCall) -> None:
    if isinstance(call.target, torch.Tensor):
        given, target = tuple(call.input.shape), tuple(call.target.shape)
        both = tuple(torch.broadcast_shapes(given, target))
        # One side alone may be repeated on purpose, as when all outputs are drawn to one value.
        if len(given) != len(target) and math.prod(both) > max(math.prod(given), math.prod(target)):
            shapes = (
                f"`{call.function}` compares an output of shape {list(given)} with a target of shape {list(target)}"
            )
            _report_broadcast(checker, f"{shapes}. They broadcast to {list(both)}", call.line)


def _check_differences(checker: Checker, probe: Probe, graph: Graph) -> None:
    """Finds `((output - target) ** 2).mean()` with an output of shape [N, 1] and a target of shape [N]."""
    for node in (one for one in graph.nodes if operator_of(one) == "Sub"):
        shape, power = shape_of(node), graph.consumers[node]
        # A parameter, such as a learned centre, has no shape here.
        inputs = [shape_of(*edge) if edge[0] in graph.consumers else () for edge in node.next_functions if edge[0]]
        if len(shape) != 2 or not shape[0] == shape[1] > 2 or inputs not in ([(shape[0], 1)], [shape[:1]]):
            continue
        total = graph.consumers.get(power)
        if operator_of(power) in ("Pow", "Abs") and operator_of(total) in ("Mean", "Sum") and not shape_of(total):
            shapes = f"An output of shape {list(inputs[0])} and its target broadcast to {list(shape)} in a subtraction"
            line = probe.place_of(order_of(node))[1]
            texts = (
                source_file(file).text_of(at) for file, at in set(probe.lines) if f"{user_file(file)}:{at}" == line
            )
            if not any(map(MAKES_A_ROW.search, texts)):
                _report_broadcast(checker, shapes, line)


def _report_broadcast(checker: Checker, shapes: str, line: str | None) -> None:
    report = functools.partial(checker.report, RULE, "error", source=line)
    report(
        f"{shapes}, so every prediction is compared with every target, and the model can only learn their mean.",
        "Give both the same shape, as with `output.squeeze(-1)` or `target.view_as(output)`.",
    )
