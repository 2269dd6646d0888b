"""How a module in `stepsight.data.rewrites` declares its rewrite."""

from collections.abc import Callable
from dataclasses import dataclass

from stepsight.data.drafting.draft import Draft


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    id: str
    """Its name in plans and in the manual. It is stable between releases."""
    order: int
    """Lower numbers run first. Leave gaps, so that a later rewrite fits in between."""
    apply: Callable[[Draft], None]
    """Changes the draft with `replace`, and reports each decision with `accept` or `decline`."""
    also_reports: tuple[str, ...] = ()
    """The ids of other changes that it can make along the way."""
    rearranges: bool = False
    """Whether it adds or moves stages rather than speeding them up. Such rewrites run before all others.

    The pipeline that they leave is the fallback after a bad element, so they must not handle elements in groups.
    """
