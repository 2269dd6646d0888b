"""How often to look for new data: soon enough to feel live, seldom enough to cost next to nothing.

A *search* lists the whole folder. Between searches, a *glance* lists only the runs that were written lately, and a
*peek* asks a disk whether anything at all has moved, in which case the next search comes early.
"""

from typing import NamedTuple

from stepsight.runs.loading.folder import Refresh

DISK_TICK_S = 0.2
DISK_UNWATCHED_S = 10.0
REMOTE_TICK_S = 0.5
REMOTE_SLOWEST_S = 30.0
LONGEST_RETRY_S = 30.0
# PyTorch's writer flushes at least every two minutes.
BUSY_FOR_S = 150.0
# Shares of one core.
SEARCH_SHARE = 0.005
EARLY_SEARCH_SHARE = 0.1
PEEK_SHARE = 0.015
NEVER = float("inf")


class Pace(NamedTuple):
    glance_s: float
    search_s: float
    most_glanced: int
    """How many runs a glance may cover."""
    early_search_s: float = NEVER


def choose_pace(*, remote: bool, watched: bool, quiet_s: float, grew: bool, search: Refresh, at_least_s: float) -> Pace:
    """`search` is the last search; `quiet_s` the time since anything changed; `grew` whether anything ever did."""
    if remote and not watched:
        # Every request is billed, and the next visitor wakes the loader.
        return Pace(NEVER, NEVER, 0)
    if remote:
        tick = max(at_least_s, min(max(quiet_s / 10, REMOTE_TICK_S), REMOTE_SLOWEST_S))
        if search.requests <= 2:
            return Pace(tick, tick * search.requests, search.requests - 1)
        return Pace(tick, 4 * tick * search.requests, min(search.requests // 2, 4))
    tick = max(at_least_s, DISK_TICK_S if watched else DISK_UNWATCHED_S)
    # Wall time counts too: on a network file system the cost falls on a server that others share.
    usual, early = (
        max(search.listing_cpu_s / share, 5 * search.listing_s) for share in (SEARCH_SHARE, EARLY_SEARCH_SHARE)
    )
    return Pace(tick, max(tick, usual), 64 if grew and quiet_s < BUSY_FOR_S else 4, early if watched else NEVER)


def retry_pause(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 10), LONGEST_RETRY_S))
