"""Lint, measure and speed up tf.data pipelines. docs/reference-data.md describes the names in `__all__`."""

from stepsight.model.errors import import_extra as _import_extra

_import_extra("tensorflow", extra="tensorflow", needed_for="stepsight.data")

from stepsight.data.comparing import Comparison, compare  # noqa: E402
from stepsight.data.disk_cache import cache  # noqa: E402
from stepsight.data.entries import CacheEntry, cache_entries, prune_cache  # noqa: E402
from stepsight.data.planning import Plan, optimize, plan  # noqa: E402
from stepsight.data.purity import pure  # noqa: E402
from stepsight.tfgraph import sites as _sites  # noqa: E402

__all__ = [
    "CacheEntry",
    "Comparison",
    "Plan",
    "cache",
    "cache_entries",
    "compare",
    "optimize",
    "plan",
    "prune_cache",
    "pure",
]

_sites.install()


def __dir__() -> list[str]:
    return sorted(__all__)
