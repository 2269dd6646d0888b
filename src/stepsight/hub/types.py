"""Validated types that the config file and the API share."""

import re
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
USER_NAME = r"^[a-z0-9][a-z0-9._@+-]{0,126}$"
DEFAULT_PORTS = {"http": 80, "https": 443}

Role = Literal["owner", "developer", "viewer"]
Status = Literal["queued", "starting", "running", "stopping", "stopped", "failed"]
JobState = Literal["pending", "running", "succeeded", "failed", "cancelled", "lost"]
Visibility = Literal["private", "workspace"]
ResourceType = Literal["free", "pay_as_you_go", "quota"]

RUNNING_OR_STARTING = ("starting", "running")
"""The statuses in which an instance should have a dashboard."""
HOLDING_RESOURCES = (*RUNNING_OR_STARTING, "stopping")
"""The statuses in which an instance counts against its allowance or pool."""
ACTIVE = ("queued", *HOLDING_RESOURCES)
ENDED = ("succeeded", "failed", "cancelled")
"""A job's final states."""


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def matching(pattern: str, expected: str) -> Any:
    """A validator that matches text against `pattern`. Its error says `expected` instead of the regex."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}")
        return text

    return AfterValidator(check)


def _origin(url: str) -> str:
    """Normalises the URL, so that two spellings of one origin compare equal."""
    if not re.fullmatch(r"(?i)https?://([a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", url):
        raise ValueError("must look like https://host or http://host:9000, with no path")
    parts = urlsplit(url.lower())
    host = parts.netloc.rpartition(":")[0] if parts.port == DEFAULT_PORTS[parts.scheme] else parts.netloc
    return f"{parts.scheme}://{host}"


Name = Annotated[
    str,
    matching(NAME, "1 to 63 letters, digits, dots, dashes or underscores, starting with a letter or digit"),
    Field(json_schema_extra={"pattern": NAME}),
]
UserName = Annotated[
    str,
    matching(USER_NAME, "lower-case letters, digits and any of . _ @ + -, starting with a letter or digit"),
    Field(json_schema_extra={"pattern": USER_NAME}),
]
Line = Annotated[str, Field(max_length=4096), matching(r"[^\x00-\x1f\x7f]*", "one line without control characters")]
Text = Annotated[str, Field(max_length=4096), matching(r"[^\x00]*", "text without NUL")]
Origin = Annotated[str, Field(max_length=300), AfterValidator(_origin)]
Vcpus = Annotated[float, Field(ge=0.25, le=100_000, strict=True)]
Gibibytes = Annotated[float, Field(ge=0.25, le=1_000_000, strict=True)]


class Size(NamedTuple):
    """CPU and memory, as integers so that sums are exact."""

    millicpus: int
    memory_mib: int

    @classmethod
    def of(cls, vcpus: float, memory_gib: float) -> "Size":
        return cls(round(vcpus * 1000), round(memory_gib * 1024))

    @property
    def vcpus(self) -> float:
        return self.millicpus / 1000

    @property
    def memory_gib(self) -> float:
        return round(self.memory_mib / 1024, 3)

    def fits(self, room: "Size") -> bool:
        return self.millicpus <= room.millicpus and self.memory_mib <= room.memory_mib

    def less(self, other: "Size") -> "Size":
        return Size(max(self.millicpus - other.millicpus, 0), max(self.memory_mib - other.memory_mib, 0))

    def __str__(self) -> str:
        return f"{self.vcpus:g} vCPU{'' if self.millicpus == 1000 else 's'} and {self.memory_gib:g} GiB"
