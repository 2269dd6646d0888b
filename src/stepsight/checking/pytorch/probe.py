"""Follows one forward pass with `sys.settrace`, and notes the modules, losses and lines that it runs.

Module hooks would show the same, but they change what `torch.compile` builds and turn off PyTorch's fast paths. Nothing
is computed here: an operator of ours inside a checkpointed region would be missing when that region runs again.
"""

import bisect
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.nn import functional

from stepsight.checking.pytorch.models import own_parameters
from stepsight.checking.user_code import source_of, user_file, user_frame, user_line
from stepsight.patching.guard import trace_frames

# Calls and lines together. That many take about a tenth of a second.
MAX_EVENTS = 60_000
LOSSES = (
    "cross_entropy", "nll_loss", "kl_div", "binary_cross_entropy_with_logits",
    "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss",
)  # fmt: skip
DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_FUNCTIONS = {
    code: name for name in (*LOSSES, *DROPOUTS) if (code := getattr(getattr(functional, name), "__code__", None))
}
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_HOOKS_SAVED_TENSORS = torch.autograd.graph.saved_tensors_hooks.__enter__.__code__
_FETCH = inspect.unwrap(torch.utils.data.dataloader._BaseDataLoaderIter.__next__).__code__
_next_order: Callable[[], int] = torch.autograd._get_sequence_nr
_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


@dataclass(eq=False)
class ModuleCall:
    module: Any
    parent: "ModuleCall | None"
    line: str | None
    records_gradients: bool
    orders: range
    """Of the autograd nodes that it made."""
    starts_anew: bool
    """Its first argument is a floating-point tensor with no history."""
    lines_before: int
    input: Any = None
    """Kept only for the first module that has weights, or in an evaluation for the model."""

    @property
    def outermost(self) -> "ModuleCall":
        return self.parent.outermost if self.parent else self


@dataclass(eq=False)
class LossCall:
    function: str
    line: str | None
    input: Any
    target: Any
    reduction: object
    has_log_target: bool
    has_weight: bool
    orders: range


class Probe:
    def __init__(self, on_model_returned: "Callable[[Probe], None] | None" = None) -> None:
        """With a listener, it follows an evaluation: it is told when a model returns, and closes the probe."""
        self.calls: list[ModuleCall] = []
        self.losses: list[LossCall] = []
        self.dropouts: list[tuple[str, int]] = []
        """The user's files and lines that call a dropout function which is switched on."""
        self.lines: list[tuple[str, int]] = []
        """The user's lines, in the order in which they ran."""
        self.first_weights: ModuleCall | None = None
        self.callers: list[tuple[str, str, int]] = []
        """The file, function and line of the user's frames at the first model's call, innermost first."""
        self.hooks_saved_tensors = False
        self.has_gap = False
        """It paused, and a trace of the steps took the hook before it could resume."""
        self.events_left = MAX_EVENTS
        self._on_model_returned = on_model_returned
        self._places: list[tuple[int, ModuleCall | None, str | None]] = []
        self._call: ModuleCall | None = None
        self._line: str | None = None
        self._unhook: Callable[[], None] | None = None

    def resume(self) -> None:
        # A debugger or a coverage tool may have the hook.
        if sys.gettrace() or self.events_left <= 0:
            self.has_gap |= bool(self._places) and not self._unhook and self.events_left > 0
            return
        running: list[FrameType] = []
        frame = user_frame(sys._getframe())
        self._line = user_line()
        while frame and not self._on_model_returned:
            running.append(frame)
            frame = user_frame(frame.f_back)
        self._mark()
        self._unhook = trace_frames(self._on_event, running)
        if dynamo := sys.modules.get("torch._dynamo.eval_frame"):
            for function in (sys.gettrace(), self._on_event):
                dynamo.skip_code(function.__code__)  # type: ignore[union-attr]

    def pause(self) -> None:
        unhook, self._unhook, self._call = self._unhook, None, None
        if unhook:
            unhook()

    def close(self) -> None:
        """The hook's closure is a cycle, which would keep the model's outputs until a garbage collection."""
        self.pause()
        self.calls, self.losses, self.first_weights, self._places = [], [], None, []

    def start_over(self) -> None:
        self.calls, self.dropouts, self._places, self.events_left = [], [], [], MAX_EVENTS

    def place_of(self, order: int) -> tuple[ModuleCall | None, str | None]:
        """The module and the user's line that made the autograd node of this number."""
        index = bisect.bisect_right(self._places, order, key=lambda place: place[0])
        return self._places[index - 1][1:] if index else (None, None)

    def _on_event(self, frame: FrameType, event: str) -> bool:
        # Inside a compiled function, Dynamo would compile what we call.
        compiler = _set_compiler(None)
        try:
            self.events_left -= 1
            if self.events_left <= 0:
                self.pause()
            if not self._unhook or (compiler and event == "call"):
                return False
            return self._called(frame) if event == "call" else self._went_on(frame, event)
        finally:
            _set_compiler(compiler)

    def _called(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code is _MODULE_CALL:
            self._module_called(frame)
        elif code is _HOOKS_SAVED_TENSORS:
            self.hooks_saved_tensors = True
            return False
        elif code is _FETCH:
            # Loading would use up the events. The Loop resumes after it.
            self.pause()
            return False
        elif (function := _FUNCTIONS.get(code)) in DROPOUTS:
            given, caller = frame.f_locals, frame.f_back
            if given["training"] and given["p"] and caller and user_file(caller.f_code.co_filename):
                self.dropouts.append((caller.f_code.co_filename, caller.f_lineno))
            return False
        elif function and not self._on_model_returned:
            given, orders = frame.f_locals, range(_next_order(), 0)
            arguments = given["input"], given["target"], given["reduction"], given.get("log_target") is True
            self.losses.append(LossCall(function, self._line, *arguments, given.get("weight") is not None, orders))
        else:
            return not self._on_model_returned and bool(user_file(code.co_filename))
        frame.f_trace_lines = False
        return True

    def _module_called(self, frame: FrameType) -> None:
        given = frame.f_locals
        module, first = given["self"], next(iter(given["args"] or given["kwargs"].values()), None)
        if not self.calls:
            self.callers = user_stack(frame)
        line = user_line(frame) if self._on_model_returned else self._line
        call = ModuleCall(
            module, self._call, line, torch.is_grad_enabled(), range(_next_order(), 0), _is_data(first), len(self.lines)
        )
        if not self.first_weights and not self._on_model_returned and _is_layer(module):
            self.first_weights, call.input = call, first
        elif self._on_model_returned and not call.parent:
            call.input = first
        self.calls.append(call)
        self._call = call
        self._mark()

    def _went_on(self, frame: FrameType, event: str) -> bool:
        code = frame.f_code
        if event == "line":
            self._line = source_of(code, frame.f_lineno)
            self.lines.append((code.co_filename, frame.f_lineno))
        elif event != "return":
            return True
        elif code is _MODULE_CALL:
            self._module_returned()
        elif code in _FUNCTIONS:
            self.losses[-1].orders = range(self.losses[-1].orders.start, _next_order())
        else:
            self._line = frame.f_back and user_line(frame.f_back)
        self._mark()
        return True

    def _module_returned(self) -> None:
        if call := self._call:
            call.orders, self._call = range(call.orders.start, _next_order()), call.parent
            if self._on_model_returned and not call.parent and any(_is_layer(one.module) for one in self.calls):
                self._on_model_returned(self)

    def _mark(self) -> None:
        order = _next_order()
        if self._places and self._places[-1][0] == order:
            self._places.pop()
        self._places.append((order, self._call, self._line))


def user_stack(frame: FrameType | None) -> list[tuple[str, str, int]]:
    stack = []
    while frame := user_frame(frame):
        stack.append((frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 0))
        frame = frame.f_back
    return stack


def _is_layer(module: Any) -> bool:
    """Whether it has weights and no inner modules. A compiled model counts too, since its layers are not seen."""
    inner = vars(module).get("_modules")
    return "_orig_mod" in inner if inner else bool(own_parameters(module))


def _is_data(value: Any) -> bool:
    return type(value) is torch.Tensor and value.grad_fn is None and value.dtype.is_floating_point
