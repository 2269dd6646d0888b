"""Message classes for `events.proto`, built from its compiled descriptor in `events.binpb`.

A descriptor loads in every version of protobuf, whereas generated Python modules require a recent enough one. The
classes have their own descriptor pool, so they cannot clash with TensorFlow's or TensorBoard's. protobuf is imported
on first use, because reading scalars does not need it.
"""

from functools import cache
from pathlib import Path
from typing import Any

from stepsight.model.errors import StepsightError


class UnreadableValueError(StepsightError):
    """A record passed its checksum, but its content is not valid for its kind."""


def message_class(name: str) -> Any:
    return _classes()[name]


def parse(name: str, data: bytes | memoryview) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class(name).FromString(bytes(data))
    except DecodeError:
        raise UnreadableValueError(f"The logged {name.lower()} cannot be decoded.") from None


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    compiled = descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("events.binpb").read_bytes())
    classes = message_factory.GetMessages(compiled.file, descriptor_pool.DescriptorPool())
    return {name.removeprefix("stepsight."): found for name, found in classes.items()}
