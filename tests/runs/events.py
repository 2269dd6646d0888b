"""Builds event files with TensorBoard's own message classes."""

import io
import struct
import wave
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from stepsight.wire.records import checksum

FILE = "events.out.tfevents.1.host"
START = 1_700_000_000.0


def masked_crc32c(data: bytes) -> int:
    """TensorBoard's checksum is too slow for large files. tests/wire checks ours against it."""
    crc = checksum(data, portable=True)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def record(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc32c(length)) + payload + struct.pack("<I", masked_crc32c(payload))


def event(step: int, *values: Summary.Value, at: float | None = None) -> bytes:
    wall_time = START + step if at is None else at
    return record(Event(wall_time=wall_time, step=step, summary=Summary(value=values)).SerializeToString())


def scalar(step: int, value: float, tag: str = "loss", *, at: float | None = None) -> bytes:
    return event(step, Summary.Value(tag=tag, simple_value=value), at=at)


def scalars(steps: Iterable[int], tag: str = "loss", *, plus: float = 0, later: float = 0) -> bytes:
    """Each value is its step plus `plus`. Its wall time is START + step + `later`."""
    return b"".join(scalar(step, step + plus, tag, at=START + step + later) for step in steps)


def tensor_value(tag: str, plugin: str | None, *, shape: Iterable[int] = (), **tensor: object) -> Summary.Value:
    metadata = None if plugin is None else {"plugin_data": {"plugin_name": plugin}}
    dimensions = {"dim": [{"size": size} for size in shape]}
    return Summary.Value(tag=tag, metadata=metadata, tensor={"tensor_shape": dimensions, **tensor})


def text(step: int, content: str, tag: str = "notes") -> bytes:
    return event(step, tensor_value(tag, "text", dtype="DT_STRING", string_val=[content.encode()]))


def image(step: int, content: bytes, tag: str = "picture") -> bytes:
    return event(step, Summary.Value(tag=tag, image={"encoded_image_string": content}))


def audio(step: int, seconds: float, tag: str = "speech") -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as clip:
        clip.setparams((1, 1, 8000, 0, "NONE", ""))
        clip.writeframes(b"\x80" * int(8000 * seconds))
    return event(step, Summary.Value(tag=tag, audio={"encoded_audio_string": content.getvalue()}))


def pr_curve(step: int, tag: str = "spam") -> bytes:
    """A PR curve with two thresholds."""
    numbers = [2, 1, 2, 0, 0, 2, 0, 1, 0.5, 1, 1, 0.5]
    return event(step, tensor_value(tag, "pr_curves", shape=(6, 2), dtype="DT_FLOAT", float_val=numbers))


def histogram(step: int, rows: list[tuple[float, float, float]], tag: str = "weights") -> bytes:
    numbers = [number for row in rows for number in row]
    return event(step, tensor_value(tag, "histograms", shape=(len(rows), 3), dtype="DT_DOUBLE", double_val=numbers))


def hparams(values: dict[str, object], *, at: float = START) -> bytes:
    return event(0, *Summary.FromString(hparams_pb(values).SerializeToString()).value, at=at)


def graph(nodes: dict[str, list[str]], op: str = "Op") -> bytes:
    definition = GraphDef(node=[{"name": name, "op": op, "input": inputs} for name, inputs in nodes.items()])
    return record(Event(wall_time=1, graph_def=definition.SerializeToString()).SerializeToString())


def restart(step: int, *, at: float) -> bytes:
    return record(Event(wall_time=at, step=step, session_log=SessionLog(status=SessionLog.START)).SerializeToString())


def write(folder: Path, content: bytes, name: str = FILE) -> Path:
    """Appends, as a writer's flush does."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(content)
    return folder / name


def double(step: int, value: float, tag: str, *, at: float) -> bytes:
    return event(step, tensor_value(tag, "scalars", dtype="DT_DOUBLE", double_val=[value]), at=at)
