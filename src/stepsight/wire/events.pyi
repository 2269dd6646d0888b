from stepsight.wire.tag_table import TagTable

NEEDS_BYTES: int
DAMAGED: int
RESTARTED: int
LAST_BYTES: int

class EventScanner:
    table: TagTable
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
    def scan_file(
        self, descriptor: int, start: int, end: int, file_size: int, piece_size: int
    ) -> tuple[int, int, bytes]: ...
