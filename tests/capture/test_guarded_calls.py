"""A Guard passes on the program's own arguments, exceptions and signals unchanged."""

import contextlib
import signal
import traceback

import pytest

from stepsight.capture.tracing.interrupts import interrupts_deferred
from stepsight.patching.guard import Guard


@contextlib.contextmanager
def meddling(call):
    call.args = ("ours",)
    with contextlib.suppress(KeyError):
        yield
    raise RuntimeError("ours")


def test_the_programs_exception_passes_with_its_own_traceback():
    def fetch(_):
        raise error

    error, failures = KeyError("theirs"), []
    with pytest.raises(KeyError) as caught:
        Guard(failures.append).wrap(fetch, meddling)(1)
    frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    assert (caught.value, error.__context__, frames[1:], str(failures[0])) == (error, None, ["fetch"], "ours")


def test_a_hook_that_fails_leaves_the_arguments_and_is_not_tried_again():
    def hook(call):
        call.args = ("ours",)
        raise RuntimeError

    failures = []
    wrapper = Guard(failures.append).wrap(lambda given: given, hook)
    assert (wrapper(1), wrapper(2), len(failures)) == (1, 2, 1)


def spoil(*_):
    raise RuntimeError("ours")


@pytest.mark.parametrize("is_short", [False, True])
@pytest.mark.parametrize("failing", [None, "begin", "end"])
def test_a_shortcut_passes_on_results_and_tracebacks_too(is_short, failing):
    class Rows:
        left = 2

        def fetch(self, top):
            self.left -= 1
            return top // self.left

    failures, ends, hooked = [], [], []
    begin = spoil if failing == "begin" else lambda _, top: is_short and "begun"
    end = spoil if failing == "end" else lambda *given: ends.append(given)
    Guard(failures.append).patch_with_shortcut(Rows, "fetch", hooked.append, begin, end)
    rows = Rows()
    assert rows.fetch(2) == 2
    with pytest.raises(ZeroDivisionError) as caught:
        rows.fetch(top=2)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["fetch"]
    assert len(failures) == (failing == "begin" or (failing == "end" and is_short))
    if not failing:
        assert ends == ([("begun", 2, None), ("begun", None, caught.value)] if is_short else [])
        assert len(hooked) == (0 if is_short else 2)


class Preempted(Exception):
    pass


def plain_handler(number, frame):
    del number, frame
    raise Preempted


def one_time_handler(*arguments):
    signal.signal(arguments[0], signal.SIG_IGN)
    raise Preempted


@pytest.mark.parametrize("handler", [plain_handler, one_time_handler])
@pytest.mark.parametrize("context", [contextlib.nullcontext, interrupts_deferred])
def test_what_a_signal_handler_raises_inside_our_code_is_the_programs(handler, context):
    def ours():
        with context():
            signal.raise_signal(signal.SIGUSR1)
            finished.append(True)

    finished, previous = [], signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(Preempted):
            Guard(lambda _: None).run(ours)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert bool(finished) == (context is interrupts_deferred)
