"""One compiled function may both train and evaluate, as `step(x, y, training)` does. Each has a trace of its own."""

from collections.abc import Mapping, Sequence
from enum import Enum

MAX_VARIANTS = 64
Flags = tuple[object, ...]


def flags_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Flags:
    """The plain values among a call's arguments. A number may be data."""
    return tuple(one for one in (*args, *kwargs.values()) if one is None or isinstance(one, bool | str | Enum))


class Variants:
    def __init__(self) -> None:
        self.trains: dict[Flags, bool] = {}
        self.has_evaluation = False
        self.plain_length = -1
        """A call that trains has this many arguments, none of them a flag. Another such call needs no look."""

    def note(self, args: Sequence[object], kwargs: Mapping[str, object], *, trains: bool) -> None:
        """A later trace of a training call may find its gradient in a cache, and so seem to have none."""
        flags = flags_of(args, kwargs)
        if len(self.trains) < MAX_VARIANTS:
            self.trains[flags] = trains or self.trains.get(flags, False)
        self.has_evaluation = not all(self.trains.values())
        if trains and not flags and not kwargs:
            self.plain_length = len(args)

    def evaluates(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        return self.has_evaluation and self.trains.get(flags_of(args, kwargs)) is False

    def surely_trains(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        return self.trains.get(flags_of(args, kwargs), False)
