"""How often to look for new data: soon enough to feel live, seldom enough to cost next to nothing.

A *search* lists the whole folder. Between searches, a *glance* lists only the runs that were written lately.
"""

from typing import NamedTuple

from stepsight.runs.folder import Pass

DISK_TICK_S = 0.25
DISK_UNWATCHED_S = 10.0
REMOTE_TICK_S = 0.5
REMOTE_SLOWEST_S = 30.0
LONGEST_RETRY_S = 30.0
# The share of one core that searching may take: while training writes, and otherwise.
BUSY_CPU_SHARE = 0.1
IDLE_CPU_SHARE = 0.015
# PyTorch's writer flushes at least every two minutes.
BUSY_FOR_S = 150.0


class Pace(NamedTuple):
    glance_s: float
    search_s: float
    most_glanced: int
    """How many runs a glance may cover."""


def choose_pace(*, remote: bool, watched: bool, quiet_s: float, growing: bool, search: Pass, at_least_s: float) -> Pace:
    """`search` is the last search; `quiet_s` the time since anything changed; `growing` whether anything ever did."""
    if remote and not watched:
        # Every request is billed, and the next visitor wakes the loader.
        return Pace(float("inf"), float("inf"), 0)
    if remote:
        tick = max(at_least_s, min(max(quiet_s / 10, REMOTE_TICK_S), REMOTE_SLOWEST_S))
        if search.requests <= 2:
            return Pace(tick, tick * search.requests, search.requests - 1)
        return Pace(tick, 4 * tick * search.requests, min(search.requests // 2, 4))
    tick = max(at_least_s, DISK_TICK_S if watched else DISK_UNWATCHED_S)
    share = BUSY_CPU_SHARE if growing and quiet_s < BUSY_FOR_S else IDLE_CPU_SHARE
    # Wall time counts too: on a network file system the cost falls on a server that others share.
    affordable = max(search.listing_cpu_s / share, 5 * search.listing_s)
    return Pace(tick, max(tick, affordable if watched else 10 * affordable), 64)


def retry_pause(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 10), LONGEST_RETRY_S))
