"""Reads the stacks of one process from its memory.

The process is not paused and its GIL is not taken, so a thread is seen where it really is, also in the middle of a C
call that holds the GIL. A stack may change while it is read; one that does not hang together is dropped.
"""

import functools
import itertools
import os
import struct
import sys
from typing import NamedTuple

from stepsight.capture.monitor.sampling.layout import FRAME_BYTES, POINTER_MASK, WORD, FieldOffsets
from stepsight.capture.monitor.sampling.locations import OUTERMOST, CodePosition, Location, Locations, Stack

# A frame's callers mostly lie just below it, so one read of its page serves many.
PAGE = 4096
DEEPEST_STACK, MAX_THREADS = 1000, 256
LONGEST_TEXT, LONGEST_LINE_TABLE = 4096, 1 << 22
_word = struct.Struct("Q").unpack_from
# A string has its length and its flags after the object's header. Its characters follow a header of one of two sizes.
_string_header = struct.Struct("16xq8xB").unpack_from
_ASCII_DATA, _WIDE_DATA = sys.getsizeof("") - 1, sys.getsizeof(chr(0x100) * 2) - 6
_ENCODINGS = {1: "latin-1", 2: "utf-16", 4: "utf-32"}
_BYTES_DATA = sys.getsizeof(b"") - 1


class Code(NamedTuple):
    file: str
    function: str
    first_line: int
    line_table: bytes


class StackReader:
    def __init__(self, memory: int, type_address: int, layout: FieldOffsets, locations: Locations) -> None:
        """`memory` is the process's open `/proc/self/mem`. The reader closes it."""
        self._memory, self._layout, self._locations = memory, layout, locations
        self._interpreter, self._code_type = type_address + layout.interpreter, type_address + layout.code_type
        self._threads: dict[int, int] = {}
        self._main_thread = 0
        self._known: dict[int, Location] = {}
        """By the address of an instruction."""

    def close(self) -> None:
        os.close(self._memory)

    def is_alive(self) -> bool:
        """False once the process has exited, or has replaced itself by another program."""
        try:
            return bool(os.pread(self._memory, 1, self._code_type))
        except OSError:
            return False

    def forget_code(self) -> None:
        """Call it often: a code object may have been freed, and its address given to another."""
        self._known.clear()

    def is_collecting(self) -> bool:
        return self.read_number(self._interpreter + self._layout.collecting) & 0xFFFFFFFF == 1

    def read_number(self, address: int) -> int:
        """Returns 0 if it cannot be read."""
        try:
            return self._pointer(address)
        except (OSError, OverflowError, struct.error):
            return 0

    def main_thread(self) -> int:
        """It is the oldest, and so the last in the interpreter's list."""
        self._main_thread = self._main_thread or next(reversed(self._list_threads()), 0)
        return self._main_thread

    def stack_of(self, thread_id: int) -> Stack | None:
        """Empty if the thread has ended, and None if its stack changed under both attempts to read it."""
        thread = self._threads.get(thread_id)
        if thread is None or self.read_number(thread + self._layout.thread_id) != thread_id:
            thread = self._list_threads().get(thread_id)
        if thread is None:
            return ()
        first = self._stack(thread)
        if first and first[0].function in OUTERMOST:
            return first
        # A generator that yields while it is being read loses its caller, and the stack seems to start there.
        second = self._stack(thread)
        return second if second == first or (second and second[0].function in OUTERMOST) else None

    def other_stacks(self, thread_id: int = 0) -> list[Stack]:
        threads = (thread for number, thread in self._list_threads().items() if number != thread_id)
        return [stack for thread in threads if (stack := self._stack(thread))]

    def _list_threads(self) -> dict[int, int]:
        self._threads = {}
        thread = self.read_number(self._interpreter + self._layout.first_thread)
        for _ in range(MAX_THREADS):
            if not thread:
                break
            self._threads[self.read_number(thread + self._layout.thread_id)] = thread
            thread = self.read_number(thread + self._layout.next_thread)
        return self._threads

    def _stack(self, thread: int) -> Stack | None:
        layout, known = self._layout, self._known
        stack: list[Location] = []
        start, block = 0, b""
        try:
            frame = thread
            for offset in layout.frame_path:
                frame = self._pointer(frame + offset)
            for _ in range(DEEPEST_STACK):
                if not frame:
                    break
                if not start <= frame <= start + len(block) - FRAME_BYTES:
                    start = frame - frame % PAGE
                    block = os.pread(self._memory, frame - start + FRAME_BYTES, start)
                at = frame - start
                (instruction,) = _word(block, at + layout.frame_instruction)
                location = known.get(instruction)
                if location is None:
                    location = self._locate(_word(block, at + layout.frame_code)[0] & POINTER_MASK, instruction)
                if location is not None:
                    stack.append(location)
                (frame,) = _word(block, at + layout.frame_previous)
        except (OSError, OverflowError, ValueError, LookupError, struct.error):
            return None
        return None if frame else tuple(reversed(stack))

    def _locate(self, code: int, instruction: int) -> Location | None:
        """Returns None for the frames that the interpreter adds where C code calls Python."""
        layout = self._layout
        header = os.pread(self._memory, layout.code_instructions, code)
        if _word(header, WORD)[0] != self._code_type:
            if sys.version_info < (3, 13):
                raise ValueError("The frame has been overwritten.")
            return None
        table = _word(header, layout.code_line_table)[0]
        size = self._pointer(table + 2 * WORD)
        if size > LONGEST_LINE_TABLE:
            raise ValueError("The code object has been freed.")
        described = Code(
            self._text(_word(header, layout.code_file)[0]),
            self._text(_word(header, layout.code_name)[0]),
            struct.unpack_from("i", header, layout.code_first_line)[0],
            os.pread(self._memory, size, table + _BYTES_DATA),
        )
        if described.file == "<shim>":
            return None
        position = _position(described, max(instruction - code - layout.code_instructions, 0) // 2)
        location = self._known[instruction] = self._locations.at(described.file, described.function, position)
        return location

    def _text(self, address: int) -> str:
        length, flags = _string_header(os.pread(self._memory, _ASCII_DATA, address))
        width, is_ascii = flags >> 2 & 7, flags & 0x40
        if not 0 <= length <= LONGEST_TEXT:
            raise ValueError("The string has been freed.")
        data = os.pread(self._memory, length * width, address + (_ASCII_DATA if is_ascii else _WIDE_DATA))
        return data.decode(_ENCODINGS[width], "replace")

    def _pointer(self, address: int) -> int:
        return int(_word(os.pread(self._memory, WORD, address))[0])


@functools.lru_cache(20_000)
def _position(code: Code, instruction: int) -> CodePosition:
    """Python decodes the line table for us, once it is put into a code object of our own."""
    copy = _position.__wrapped__.__code__.replace(co_linetable=code.line_table, co_firstlineno=code.first_line)
    line, end_line, column, end_column = (
        next(itertools.islice(copy.co_positions(), instruction, None), None) or (None,) * 4
    )
    if end_line is None and instruction * 2 > len(code.line_table) * 16:
        raise ValueError("The instruction lies outside the code.")
    return CodePosition(line or code.first_line, column, end_line, end_column)
