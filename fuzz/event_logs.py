"""The input of the event targets, and changes to it that keep protobuf's nested lengths right.

An input is a protobuf message whose fields say what happens to a run's folder, in order. Events are framed here, with
good checksums, so the fuzzer gets past those.
"""

import contextlib
import json
import re
import struct

from mutations import EDGES, changed_json
from varints import read_varint, varint

from stepsight.storage.store import Entry, Listing, Store
from stepsight.wire.records import checksum

# Append a record; append bytes as they are; let the reader look; begin another file; cut bytes off the end.
EVENT, RAW, LOOK, NEW_FILE, CUT = 1, 2, 3, 4, 5
START = 1_700_000_000.0
NUMBERS = [0.0, -0.0, 1.0, -1.0, 5e-324, 1e-300, 1e38, 1e300, 1.7e308, -1.7e308, *map(float, ("nan", "inf", "-inf"))]
WORDS = re.findall(
    r"\S+",
    """scalars histograms images audio text pr_curves custom_scalars hparams graph_keras_model graph_def
    graph_run_metadata graph_run_metadata_graph meta_graph_def loss val_loss grad_norm/a grad_norm/b lr accuracy
    tokens/s dead_units/a update_ratio/a gradients/a activations/a hp_metric _output_shapes _hparams_/experiment
    _hparams_/session_start_info _hparams_/session_end_info ^a a:0 inner x y Sequential DTypePolicy _CONSTANT_VALUE""",
)


class Double(float):
    """Encoded in eight bytes; a plain float takes four."""


def message(*fields):
    """Encodes (number, value) pairs. A dict is encoded as a nested message."""
    pieces = []
    for number, value in fields:
        if isinstance(value, int):
            pieces += [varint(number << 3), varint(value)]
        elif isinstance(value, Double):
            pieces += [varint(number << 3 | 1), struct.pack("<d", value)]
        elif isinstance(value, float):
            pieces += [varint(number << 3 | 5), struct.pack("<f", value if not 3e38 < abs(value) < 2e308 else 3e38)]
        else:
            body = message(*value.items()) if isinstance(value, dict) else value
            body = body.encode() if isinstance(body, str) else body
            pieces += [varint(number << 3 | 2), varint(len(body)), body]
    return b"".join(pieces)


def fields_of(data):
    """Raises ValueError if the data is not a valid message."""
    fields, at = [], 0
    while at < len(data):
        key, at = read_varint(data, at)
        field, kind = divmod(key, 8)
        if not field or kind not in (0, 1, 2, 5):
            raise ValueError
        if kind == 0:
            value, at = read_varint(data, at)
        else:
            size, at = read_varint(data, at) if kind == 2 else (8 if kind == 1 else 4, at)
            value, at = data[at : at + size], at + size
            if at > len(data):
                raise ValueError
            if kind != 2:
                value = Double(*struct.unpack("<d", value)) if kind == 1 else struct.unpack("<f", value)[0]
        fields.append((field, value))
    return fields


def record(payload):
    def sealed(data):
        crc = checksum(data, portable=False)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return sealed(struct.pack("<Q", len(payload))) + sealed(payload)


def event(step, *values, at=None, field=5):
    content = message(*((1, value) for value in values)) if field == 5 else values[0]
    return EVENT, message((1, Double(START + step if at is None else at)), (2, step), (field, content))


def tensor_value(tag, plugin, dtype, shape, *fields, content=b""):
    tensor = message((1, dtype), (2, message(*((2, {1: size}) for size in shape))), *fields)
    return {1: tag, 8: tensor, 9: {1: {1: plugin, 2: content}, 3: "*about*"}}


class Folder(Store):
    location, remote = "memory", False

    def __init__(self):
        self.files, self._changes = [b""], 0

    def list(self, wanted, *, folder="", deep=True):
        names = (f"tfevents.{number}" for number in range(len(self.files)))
        return Listing([Entry(name, len(self.read(name, 0, 2**31)), self._changes, name) for name in names])

    def read(self, path, start, length):
        # A copy, so that the sanitizer guards both of its ends.
        return memoryview(self.files[int(path.partition(".")[2])][start : start + length])

    def apply(self, action, value):
        self._changes += 1
        if action in (EVENT, RAW) and isinstance(value, bytes):
            self.files[-1] += record(value) if action == EVENT else value
        elif action == NEW_FILE:
            self.files.append(b"")
        elif action == CUT and isinstance(value, int):
            self.files[-1] = self.files[-1][: -value or None]


def actions_of(data):
    try:
        return fields_of(data)
    except ValueError:
        return [(EVENT, data), (EVENT, data), (RAW, data)]


def changed(data, chance, depth=0):
    """Goes down a random path through nested messages, and changes what it finds there."""
    if data.startswith(b'{"') and (text := changed_json(data, chance, WORDS)):
        return text
    fields = []
    with contextlib.suppress(ValueError):
        fields = fields_of(data)
    if not fields or depth > 12 or (depth and chance.random() < 0.04):
        return _changed_bytes(data, chance)
    at, roll = chance.randrange(len(fields)), chance.random()
    number, value = fields[at]
    if roll < 0.05:
        del fields[at]
    elif roll < 0.1:
        fields[at:at] = [chance.choice(fields)] * chance.choice([1, 1, 2, 30])
    elif roll < 0.13:
        fields[at] = (chance.randrange(1, 18), value)
    elif roll < 0.17:
        fields.insert(at, (chance.randrange(1, 11), chance.choice([0, 1, 7, 1.0, Double(1), b"", b"\x08\x01"])))
    elif isinstance(value, int):
        fields[at] = (number, chance.choice([*EDGES, value + 1, value - 1, 10 * value, *chance.sample(range(25), 9)]))
    elif isinstance(value, float):
        fields[at] = (number, type(value)(chance.choice([*NUMBERS, value * 2, value / 2, value + 100, -value])))
    else:
        fields[at] = (number, changed(value, chance, depth + 1))
    return message(*fields)


def _changed_bytes(data, chance):
    roll, at = chance.random(), chance.randrange(len(data) + 1)
    if roll < 0.3:
        return chance.choice(WORDS).encode()
    if roll < 0.6:
        at -= at % 8
        return data[:at] + struct.pack("<d", chance.choice(NUMBERS)) + data[at + 8 :]
    return data[:at] + chance.choice([b"", chance.randbytes(1), data]) + chance.choice([b"", data[at:], data[at + 1 :]])


def scalar_seeds():
    def plain(steps, later=0):
        tags = ("loss", "val_loss")
        return [event(step, {1: tag, 2: 1 / (step + 1)}, at=START + step + later) for step in steps for tag in tags]

    version, marker = event(0, "brain.Event:2", field=3), event(2, {1: 1}, at=START + 50, field=7)
    raw = [event(step, tensor_value("a", "scalars", 1, (), (4, struct.pack("<f", step)))) for step in (0, 127, 128)]
    listed = {1: (5, 1.5), 2: (6, Double(2)), 3: (7, varint(-3)), 9: (10, 7), 10: (11, 1), 19: (13, 9), 14: (4, b"ab")}
    typed = [event(dtype, tensor_value("b", "scalars", dtype, (), field)) for dtype, field in listed.items()]
    yield message(version, *plain(range(4)), (LOOK, 0), marker, *plain(range(2, 5), 60))
    yield message(*plain(range(4)), (NEW_FILE, 0), *plain(range(1, 4), 60))
    yield message(*raw, *typed, event(3, {1: "a", 8: {1: 1, 5: 2.0}}, {7: "old", 2: 1.0}))
    yield message(*plain([0]), (CUT, 9), (LOOK, 0), *plain([1]), (RAW, bytes(40)), (LOOK, 0), *plain([2]), (CUT, 60))
    yield message(*(event(step, {1: "a", 2: 1.0}) for step in range(140)))
    yield message(*(event(1, {1: f"tag{number}", 2: 1.0}) for number in range(40)))


def value_seeds():
    def doubles(*numbers):
        return struct.pack(f"<{len(numbers)}d", *numbers)

    def strings(tag, plugin, shape, *texts):
        return tensor_value(tag, plugin, 7, shape, *((8, text) for text in texts))

    def hparams(name, field, content):
        return tensor_value(f"_hparams_/{name}", "hparams", 1, (), content=message((field, content)))

    def layer(name, *sources):
        config = {"name": name, "batch_shape": [None, 4], "dtype": {"class_name": "DTypePolicy", "config": {}}}
        return {"class_name": "Dense", "config": config, "inbound_nodes": [[[source, 0, 0, {}] for source in sources]]}

    inner = {"class_name": "Sequential", "config": {"name": "inner", "layers": [layer("y")]}, "inbound_nodes": []}
    config = {"layers": [layer("x"), inner], "input_layers": [["x", 0, 0]], "output_layers": [["inner", 0, 0]]}
    shape = {2: {1: 3}}
    attributes = [{1: {7: shape}}, {2: "a"}, {4: 1.5}, {6: 101}, {8: {1: 1, 2: shape, 5: 2.0}}, {10: {1: "f"}}]
    node = message((1, "a"), (2, "Add"), (3, "^b"), (3, "c:0"), (4, "cpu"), *((5, {1: "k", 2: a}) for a in attributes))
    graph = {1: node, 2: {1: {1: {1: "f", 2: {1: "x"}}, 3: node}}}
    histogram = {1: Double(0), 2: Double(3), 6: doubles(1, 2, 1.7e308), 7: doubles(1, 0, 2)}
    chart = {1: "c", 2: {1: "lo.*"}, 3: {1: {1: "loss", 2: "a", 3: "b"}}}
    settings = [(1, {1: name, 2: value}) for name, value in (("lr", {2: Double(1)}), ("o", {3: "a"}), ("b", {4: 1}))]
    declared = {4: {1: "lr", 4: 3, 5: {1: {2: Double(1)}}, 6: {1: Double(0), 2: Double(1)}}, 5: {1: {2: "loss"}, 5: 1}}
    session = [hparams("session_start_info", 3, message(*settings, (4, "g"), (5, Double(9)))), {1: "loss", 2: 1.0}]
    for values in (
        [{1: "gradients/a", 5: histogram}],
        [tensor_value("activations/a", "histograms", 2, (2, 3), (4, doubles(0, 0, 9, 0, 1, 2)))],
        [tensor_value("pr", "pr_curves", 2, (6, 2), (6, doubles(*range(11))))],
        [{1: "i", 4: {4: b"\x89PNG"}}, strings("j", "images", (3,), "1", "1", "GIF8")],
        [{1: "s", 6: {4: "RIFF0000WAVE"}}, strings("t", "audio", (1, 2), "OggS", "")],
        [strings("a", "text", (), "# *a* <b>[c](d)\n\n|a|\n|-|"), strings("b", "text", (1, 2, 2), "a", "b", "c")],
        [strings("keras", "graph_keras_model", (), json.dumps({"class_name": "Model", "config": config}))],
        [strings("traced", "graph_run_metadata_graph", (), message((3, graph), (4, {2: graph})))],
        [strings("custom_scalars__config__", "custom_scalars", (), message((2, {1: "t", 2: chart, 3: 1})))],
        session,
        [*session, hparams("experiment", 2, declared), hparams("session_end_info", 4, {1: 1, 2: Double(10)})],
    ):
        yield message(*(event(step, *values) for step in range(2)))
    yield message(event(0, graph, field=4), (NEW_FILE, 0), event(0, {2: graph}, field=9))
    tags = ("loss", "val_loss", "lr", "grad_norm/a", "grad_norm/b")
    for shape in (lambda step: 0.9**step, lambda step: 0.9**step + 1.3 ** (step - 25), lambda step: 1.0):
        yield message(*(event(step, *({1: tag, 2: shape(step)} for tag in tags)) for step in range(40)))
