"""The compiled scanner, held against protobuf's own parser and against bytes that no writer should produce."""

import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs.events import event, record, scalar, tensor_value
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import crc32c

from stepsight.wire import events
from stepsight.wire.records import checksum

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def scan(content: bytes) -> tuple[dict[str, list[tuple[int, float, float]]], events.EventScanner]:
    scanner = events.EventScanner()
    assert scanner.scan(memoryview(content), 0) == (len(content), events.NEEDS_BYTES)
    points = {
        scanner.table.names(number)[0].decode(): list(
            zip(rows[0].tolist(), *rows[1:3].view(float).tolist(), strict=True)
        )
        for number, rows, _, _ in scanner.table.drain()
    }
    return points, scanner


@quick
@given(st.binary(max_size=70))
def test_both_checksums_agree_with_the_reference(data):
    assert checksum(data, portable=True) == checksum(data, portable=False) == crc32c(data)


FORMS = (
    lambda tag, number: Summary.Value(tag=tag, simple_value=number),
    lambda tag, number: tensor_value(tag, "scalars", dtype="DT_FLOAT", tensor_content=struct.pack("<f", number)),
    lambda tag, number: tensor_value(tag, "scalars", dtype="DT_FLOAT", float_val=[number]),
    lambda tag, number: tensor_value(tag, "scalars", dtype="DT_DOUBLE", double_val=[number]),
)
values = st.tuples(st.sampled_from(["a", "b", "é" * 120]), st.floats(width=32, allow_nan=False), st.sampled_from(FORMS))
steps = st.one_of(st.integers(0, 3), st.integers(-(2**63), 2**63 - 1))


@quick
@given(st.lists(st.tuples(steps, st.floats(0, 2e9), st.lists(values, min_size=1, max_size=2)), max_size=25))
def test_any_mix_of_encodings_gives_the_points_that_were_written(written):
    content, expected = b"", {}
    for step, time, group in written * 2:  # The second round matches the templates saved in the first.
        content += event(step, *(form(tag, number) for tag, number, form in group), at=time)
        for tag, number, _ in group:
            expected.setdefault(tag, []).append((step, time, number))
    assert scan(content)[0] == expected


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("DT_DOUBLE", np.float64(0.1)),
        ("DT_HALF", np.float16(-0.1)),
        ("DT_HALF", np.float16(6e-8)),
        ("DT_BFLOAT16", ml_dtypes.bfloat16(0.1)),
        ("DT_INT8", np.int8(-3)),
        ("DT_UINT8", np.uint8(250)),
        ("DT_INT16", np.int16(-300)),
        ("DT_INT32", np.int32(-70000)),
        ("DT_UINT32", np.uint32(2**32 - 1)),
        ("DT_INT64", np.int64(-(2**52))),
        ("DT_BOOL", np.bool_(True)),
    ],
)
def test_a_scalar_of_any_real_type_keeps_its_value(dtype, array):
    content = event(1, tensor_value("x", "scalars", dtype=dtype, tensor_content=array.tobytes()), at=5)
    assert scan(content * 3)[0] == {"x": [(1, 5, float(array))] * 3}


@pytest.mark.parametrize("hint", [0, 0.3, 1, 50], ids="a file size of {} times the truth".format)
@pytest.mark.parametrize("by_turns", [True, False])
def test_long_series_are_complete_whatever_size_was_predicted(hint, by_turns):
    written = [(step, tag) for step in (*range(1500), 7) for tag in "abc"]
    content = b"".join(scalar(step, step / 2, tag, at=step + 1) for step, tag in written if by_turns) or b"".join(
        scalar(step, step / 2, tag, at=step + 1) for step, tag in sorted(written, key=lambda point: point[1])
    )
    scanner = events.EventScanner()
    scanner.scan(memoryview(content), 0, int(hint * len(content)))
    drained = scanner.table.drain()
    del scanner
    steps = np.array([*range(1500), 7])
    assert [(number, ascending, top) for number, _, ascending, top in drained] == [(n, False, 1499) for n in range(3)]
    for _, rows, _, _ in drained:
        assert [rows[0].tolist(), *rows[1:].view(float).tolist()] == np.array([steps, steps + 1, steps / 2]).tolist()


def test_a_step_written_after_the_summary_is_not_taken_for_a_repeat():
    summary = Event(wall_time=1, summary={"value": [{"tag": "x", "simple_value": 2}]}).SerializeToString()
    content = record(summary + Event(step=7).SerializeToString())
    assert scan(content * 3)[0] == {"x": [(7, 1, 2)] * 3}


def test_a_scalar_that_holds_several_numbers_is_counted_and_not_guessed():
    points, scanner = scan(event(0, tensor_value("x", "scalars", shape=[2], dtype="DT_FLOAT", float_val=[1, 2])) * 3)
    assert (points, scanner.unreadable_scalars) == ({}, 3)


def test_every_flipped_bit_is_noticed():
    good = scalar(1, 2.5)
    for bit in range(8 * len(good)):
        damaged = bytearray(good)
        damaged[bit // 8] ^= 1 << bit % 8
        # With records on both sides, it meets the short cut for events like those before it.
        content = memoryview(good * 4 + damaged + good)
        assert events.EventScanner().scan(content, 0) == (4 * len(good), events.DAMAGED)


@quick
@given(st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=3)), max_size=4))
def test_a_corrupt_event_with_a_valid_checksum_does_not_affect_other_events(form, edits):
    payload = bytearray(event(1, form("other", 1.0))[12:-4])
    for at, replacement in edits:
        payload[at : at + 1] = replacement
    scanner = events.EventScanner()
    content = memoryview(scalar(1, 1) + record(bytes(payload)) * 3 + scalar(2, 2))
    while content:
        content = content[scanner.scan(content, 0)[0] :]
    assert scanner.table.drain()[0][1][0].tolist() == [1, 2]


def test_a_file_is_scanned_as_far_as_it_can_be_read(tmp_path):
    whole = b"".join(scalar(step, step) for step in range(20))
    (tmp_path / "events").write_bytes(whole + scalar(20, 20)[:-1])
    scanner, promised = events.EventScanner(), 2 * len(whole)
    with (tmp_path / "events").open("ab") as unreadable:
        assert scanner.scan_file(unreadable.fileno(), 0, promised, promised, 100) == (0, events.NEEDS_BYTES, b"")
    with (tmp_path / "events").open("rb") as file:
        used, stop, last = scanner.scan_file(file.fileno(), 0, promised, promised, 100)
    assert (used, stop, last) == (len(whole), events.NEEDS_BYTES, whole[-events.LAST_BYTES :])
    assert scanner.table.drain()[0][1][0].tolist() == list(range(20))
