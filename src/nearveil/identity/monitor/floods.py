"""Floods: more visits to one new host than owners make.

Where a log is cut within a second, nothing tells its other half from an overlap. So a gallery keeps
the greatest count that any piece had for each second and host. That is exact for whole seconds, and
at least half where a live log cuts each second in two. The seconds themselves survive any cut.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import Bags
from nearveil.identity.monitor.evidence import busiest_new_host, distinct

BURST_VISITS = 1000
"""So many in a day are a flood, in however few seconds they came."""
_DENSE_SECONDS, _DENSE_WITHIN = 180, 200


def flooded_host(
    visits: NDArray[np.void], history: Callable[[], NDArray[np.void]], seconds: int
) -> int | None:
    """The hash of a flooded host, if any. Visits in so many `seconds` of a sitting are a flood."""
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
        found = (busiest_new_host(parts[number], history()) for number in range(len(parts)))
        host, most = max(found, key=lambda pair: pair[1])
        if most >= enough:
            return host
    for host in new.tolist():
        times = once["second"][once["host"] == host]
        if np.any(times[_DENSE_SECONDS - 1 :] - times[: 1 - _DENSE_SECONDS] < _DENSE_WITHIN):
            return host
    return None
