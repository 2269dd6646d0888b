"""Where CPython keeps the few fields that a stack is read from.

The offsets differ between releases and builds. The monitor runs the same Python as the job, so it measures them on
itself, by looking for known values in its own structures. A Python that it cannot measure is simply not sampled.
"""

import ctypes
import gc
import sys
import threading
from dataclasses import dataclass
from types import CodeType, FrameType

WORD = 8
# From Python 3.14, a frame's reference to its code has flags in the lowest bits.
POINTER_MASK = ~3
# Generous bounds on how far into each structure the fields lie.
FRAME_BYTES, THREAD_BYTES, INTERPRETER_BYTES = 96, 256, 16384


@dataclass(frozen=True)
class FieldOffsets:
    """Byte offsets. Those of static objects are from the address of `type`, which moves with them."""

    interpreter: int
    code_type: int
    first_thread: int
    collecting: int
    next_thread: int
    thread_id: int
    frame_path: tuple[int, ...]
    """From a thread to its current frame. Up to Python 3.12 it leads through one more structure."""
    frame_code: int
    frame_previous: int
    frame_instruction: int
    code_file: int
    code_name: int
    code_line_table: int
    code_first_line: int
    code_instructions: int


def measure() -> FieldOffsets:
    """Raises LookupError if a field is not found."""
    if ctypes.sizeof(ctypes.c_void_p) != WORD or getattr(sys, "abiflags", "").count("t"):
        raise LookupError("a 32-bit or free-threaded Python")
    found: dict[str, int] = {}
    paths: list[tuple[int, ...]] = []
    interpreter = _call("PyInterpreterState_Main")

    def probe() -> None:
        thread, frame = _call("PyThreadState_Get"), sys._getframe()
        assert frame.f_back
        here, code = _frame_address(frame), frame.f_code
        instructions = range(id(code) + CodeType.__basicsize__, id(code) + CodeType.__basicsize__ + len(code.co_code))
        words = _words(here, FRAME_BYTES)
        found["first_thread"] = WORD * _words(interpreter, INTERPRETER_BYTES).index(thread)
        found["next_thread"] = WORD * _words(thread, THREAD_BYTES).index(_call("PyThreadState_Next", thread))
        found["thread_id"] = WORD * _words(thread, THREAD_BYTES).index(threading.get_ident())
        found["frame_code"] = WORD * [word & POINTER_MASK for word in words].index(id(code))
        found["frame_previous"] = WORD * words.index(_frame_address(frame.f_back))
        found["frame_instruction"] = WORD * [word in instructions for word in words].index(True)
        paths.append(_path_to_current_frame(thread))

    def call_probe() -> None:
        probe()

    # A new thread comes first in the interpreter's list, and has another after it.
    worker = threading.Thread(target=call_probe)
    worker.start()
    worker.join()
    if not paths:
        raise LookupError("an unknown layout of threads")
    code = measure.__code__.replace(co_firstlineno=0x1234567, co_qualname="a name of its own")
    fields = _words(id(code), CodeType.__basicsize__)
    try:
        return FieldOffsets(
            interpreter=interpreter - id(type),
            code_type=id(CodeType) - id(type),
            collecting=_collecting_offset(interpreter),
            frame_path=paths[0],
            code_file=WORD * fields.index(id(code.co_filename)),
            code_name=WORD * fields.index(id(code.co_qualname)),
            code_line_table=WORD * fields.index(id(code.co_linetable)),
            code_first_line=4 * _integers(id(code), CodeType.__basicsize__).index(code.co_firstlineno),
            code_instructions=CodeType.__basicsize__,
            **found,
        )
    except ValueError:
        raise LookupError("an unknown layout of code objects") from None


def _path_to_current_frame(thread: int) -> tuple[int, ...]:
    # A call of a Python function would change the current frame, so this reads with built-ins only.
    here = _frame_address(sys._getframe())
    words = (ctypes.c_uint64 * (THREAD_BYTES // WORD)).from_address(thread)[:]
    if here in words:
        return (WORD * words.index(here),)
    # The structure in between lies on this thread's C stack, which ends at the thread's id.
    on_stack = range(threading.get_ident() - (1 << 20), threading.get_ident())
    for place, word in enumerate(words):
        if word in on_stack and here in (inner := (ctypes.c_uint64 * 3).from_address(word)[:]):
            return WORD * place, WORD * inner.index(here)
    raise LookupError("the current frame")


def _collecting_offset(interpreter: int) -> int:
    """The flag that is set during a garbage collection. It lies shortly before the list of callbacks."""
    start = WORD * _words(interpreter, INTERPRETER_BYTES).index(id(gc.callbacks)) - 4 * WORD
    during: list[list[int]] = []
    gc.callbacks.append(lambda *_: during.append(_integers(interpreter + start, 4 * WORD)))
    gc.collect(0)
    gc.callbacks.pop()
    return start + 4 * list(zip(during[0], _integers(interpreter + start, 4 * WORD), strict=True)).index((1, 0))


def _frame_address(frame: FrameType) -> int:
    """A frame object starts with its header and `f_back`, and then points to the interpreter's own frame."""
    return _words(id(frame) + object.__basicsize__ + WORD, WORD)[0]


def _call(name: str, *pointers: int) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(pointers))
    return int(signature((name, ctypes.pythonapi))(*pointers))


def _words(address: int, size: int) -> list[int]:
    return list((ctypes.c_uint64 * (size // WORD)).from_address(address))


def _integers(address: int, size: int) -> list[int]:
    return list((ctypes.c_int32 * (size // 4)).from_address(address))
