"""The kinds of value that the config file and the API share. Invalid ones are turned away when they are parsed."""

import re
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
USER_NAME = r"^[a-z0-9][a-z0-9._@+-]{0,126}$"
USUAL_PORTS = {"http": 80, "https": 443}

Role = Literal["owner", "developer", "viewer"]
Status = Literal["queued", "starting", "running", "stopping", "stopped", "failed"]
JobState = Literal["pending", "running", "succeeded", "failed", "cancelled", "lost"]
Visibility = Literal["private", "workspace"]
ResourceType = Literal["free", "pay_as_you_go", "quota"]

WANTED = ("starting", "running")
"""The statuses in which a board should exist."""
HOLDING = (*WANTED, "stopping")
"""Those in which it counts against its allowance or pool."""
ACTIVE = ("queued", *HOLDING)
ENDED = ("succeeded", "failed", "cancelled")
"""The states that a job never leaves."""


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def shaped(pattern: str, expected: str) -> Any:
    """Holds text to a pattern, and says in words what is wrong when it does not match."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}")
        return text

    return AfterValidator(check)


def _origin(url: str) -> str:
    """One spelling for each address, so that they can be compared."""
    if not re.fullmatch(r"(?i)https?://([a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", url):
        raise ValueError("must look like https://host or http://host:9000, with no path")
    parts = urlsplit(url.lower())
    host = parts.netloc.rpartition(":")[0] if parts.port == USUAL_PORTS[parts.scheme] else parts.netloc
    return f"{parts.scheme}://{host}"


Name = Annotated[
    str,
    shaped(NAME, "1 to 63 letters, digits, dots, dashes or underscores, starting with a letter or digit"),
    Field(json_schema_extra={"pattern": NAME}),
]
UserName = Annotated[
    str,
    shaped(USER_NAME, "lower-case letters, digits and any of . _ @ + -, starting with a letter or digit"),
    Field(json_schema_extra={"pattern": USER_NAME}),
]
Line = Annotated[str, Field(max_length=4096), shaped(r"[^\x00-\x1f\x7f]*", "one line without control characters")]
Text = Annotated[str, Field(max_length=4096), shaped(r"[^\x00]*", "text without NUL")]
Origin = Annotated[str, Field(max_length=300), AfterValidator(_origin)]
Vcpus = Annotated[float, Field(ge=0.25, le=100_000, strict=True)]
Gibibytes = Annotated[float, Field(ge=0.25, le=1_000_000, strict=True)]


class Size(NamedTuple):
    """In whole units, so that sums are exact."""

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
