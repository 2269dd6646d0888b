import numpy as np
from numpy.typing import NDArray

NEEDS_BYTES: int
DAMAGED: int
RESTARTED: int
MOST_TRACKS: int

def checksum(data: bytes, *, portable: bool) -> int: ...
def record_size(data: memoryview) -> int: ...
def find_header(data: memoryview) -> int: ...

class EventScanner:
    track_count: int
    first_wall_time: float
    first_data_wall_time: float
    last_wall_time: float
    restart_step: int
    restart_wall_time: float
    foreign_records: int
    unreadable_scalars: int
    dropped_values: int
    held_bytes: int
    def scan(self, data: memoryview, file_offset: int, file_size: int = 0) -> tuple[int, int]: ...
    def names(self, number: int) -> tuple[bytes, bytes, bytes, bytes]: ...
    def drain(self) -> list[tuple[int, NDArray[np.int64], bool, int]]: ...
