"""Reading stacks from memory, on this very process."""

import gc
import os
import queue
import sys
import threading
import traceback

import pytest

from stepsight.capture.monitor.sampling import layout
from stepsight.capture.monitor.sampling.locations import Locations
from stepsight.capture.monitor.sampling.source_files import SourceFile
from stepsight.capture.monitor.sampling.stacks import StackReader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc/self/mem")


@pytest.fixture
def reader():
    reader = StackReader(os.open("/proc/self/mem", os.O_RDONLY), id(type), layout.measure(), Locations())
    yield reader
    reader.close()


def test_a_stack_is_the_one_that_python_gives(reader):
    def größe(depth):
        yield from größe(depth - 1) if depth else [len(sorted([1], key=lambda _: waiting.set() or release.get()))]

    waiting, release = threading.Event(), queue.SimpleQueue()
    thread = threading.Thread(target=lambda: list(größe(200)))
    thread.start()
    try:
        waiting.wait()
        while not (stack := reader.stack_of(thread.ident)) or stack[-1].call != "release.get":
            pass
        frames = list(traceback.walk_stack(sys._current_frames()[thread.ident]))[::-1]
    finally:
        release.put(1)
        thread.join()
    assert [(one.function, one.line) for one in stack] == [(frame.f_code.co_qualname, line) for frame, line in frames]
    assert [one.is_user for one in stack[2:5]] == [False, True, True]
    assert reader.stack_of(thread.ident) == ()


def test_a_garbage_collection_is_seen(reader):
    seen = []
    gc.callbacks.append(lambda *_: seen.append(reader.is_collecting()))
    gc.collect(0)
    gc.callbacks.pop()
    assert (set(seen), reader.is_collecting()) == ({True}, False)


def test_memory_that_holds_no_interpreter_gives_no_stack():
    reader = StackReader(os.open("/dev/urandom", os.O_RDONLY), 1 << 30, layout.measure(), Locations())
    assert not any(reader.other_stacks() or reader.stack_of(1) for _ in range(20))
    reader.close()


@pytest.mark.parametrize(
    ("line", "stored"),
    [
        ('post(url, token="abc 123")', 'post(url, token="…")'),
        ("post(url, headers={'Authorization': f'Bearer x'})", "post(url, headers={'Authorization': f'…'})"),
        ('connect("postgresql://ann:hunter2@db/x")', 'connect("postgresql://…@db/x")'),
        ('login("0123456789abcdef0123456789abcdef")', 'login("…")'),
        ('torch.save(state, "checkpoints/last.pt")', 'torch.save(state, "checkpoints/last.pt")'),
    ],
)
def test_credentials_are_left_out_of_a_lines_text(tmp_path, line, stored):
    (tmp_path / "train.py").write_text(line)
    assert SourceFile(str(tmp_path / "train.py")).text_of(1) == stored
