"""Detects floods, which are abnormal numbers of visits to one new host.

If two logs split one second's visits, the second log's part looks like an overlap. So for each
second and host, a gallery keeps the highest count that any log had. That count is exact for a whole
second, and at least half of the truth for one that is split in two. The number of distinct seconds
is the same however the log is split.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import Bags
from nearveil.identity.monitor.evidence import distinct

BURST_VISITS = 1000
"""This many visits to a new host in a day are a flood, even within a few seconds."""
_DENSE_SECONDS, _DENSE_WITHIN = 180, 200


def flooded_host(
    visits: NDArray[np.void], history: Callable[[], NDArray[np.void]], seconds: int
) -> int | None:
    """Return the hash of a flooded host, if there is one.

    Visits in `seconds` distinct seconds of a sitting are a flood. `history` is called only if some
    host is busy enough.
    """
    if len(visits) < _DENSE_SECONDS:
        return None
    hosts, counts = np.unique(visits["host"], return_counts=True)
    if not len(busy := hosts[counts >= _DENSE_SECONDS]):
        return None
    if not len(new := busy[~np.isin(busy, history()["host"])]):
        return None
    once = distinct(visits)
    days, sittings = Bags.of_each([visits]).cut("day"), Bags.of_each([once]).sittings()
    for parts, enough in (sittings, seconds), (days, max(seconds, BURST_VISITS)):
        is_new = np.isin(parts.visits["host"], new)
        keys = parts.numbers[is_new] << 32 | parts.visits["host"][is_new]
        keys, counts = np.unique(keys, return_counts=True)
        if counts.max() >= enough:
            return int(keys[counts.argmax()]) & 0xFFFF_FFFF
    for host in new.tolist():
        times = once["second"][once["host"] == host]
        if np.any(times[_DENSE_SECONDS - 1 :] - times[: 1 - _DENSE_SECONDS] < _DENSE_WITHIN):
            return host
    return None
