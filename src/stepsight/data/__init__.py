"""Lint, measure and speed up tf.data pipelines. docs/reference-data.md describes the names in `__all__`."""

# ruff: noqa: E402
from stepsight.model.errors import import_framework as _import_framework

_import_framework("tensorflow", needed_for="stepsight.data")

from stepsight.data.analysis.purity import pure
from stepsight.data.caching.disk_cache import cache
from stepsight.data.caching.entries import CacheEntry, cache_entries, prune_cache
from stepsight.data.lints.linting import lint
from stepsight.data.measuring.benchmarking import Benchmark, benchmark
from stepsight.data.measuring.comparing import Comparison, compare
from stepsight.data.optimiser.planning import Plan, optimize, plan
from stepsight.tfgraph import sites as _sites

__all__ = [
    "Benchmark",
    "CacheEntry",
    "Comparison",
    "Plan",
    "benchmark",
    "cache",
    "cache_entries",
    "compare",
    "lint",
    "optimize",
    "plan",
    "prune_cache",
    "pure",
]

_sites.install()


def __dir__() -> list[str]:
    return sorted(__all__)
