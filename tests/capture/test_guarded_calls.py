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
