"""The reasons for an incident: how its sittings differ from the owner's history."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, Bags, day_count
from nearveil.identity.monitor.account import Rise
from nearveil.identity.monitor.incidents import Severity, StoredIncident

_NAMED = 5
_HABITS = 10
_HABIT_DAYS = 3  # a host that was visited on fewer days is not a habit
_SHORT_HISTORY_DAYS = 5
_RARE_HOUR = 0.01  # of the owner's visits
_ODD_SHARE = 0.25
_BUSY = 3  # times the owner's median day
_QUICK_DAYS = 3


def explained(
    rise: Rise,
    visits: NDArray[np.void],
    hosts: Mapping[int, str],
    history: NDArray[np.void],
    *,
    origins: Sequence[str],
    resembles: str | None,
    floods: Mapping[str, int],
    names: Mapping[int, str],
    judged: int,
) -> StoredIncident:
    """Return the incident that these suspect visits raise.

    `hosts` names the visits' hashes, and `names` any other hashes that can be named. `floods`
    counts the visits to each flooded host.
    """
    hashes, counts = np.unique(visits["host"], return_counts=True)
    is_new = ~np.isin(hashes, history["host"])
    new = sorted(
        zip((-counts[is_new]).tolist(), (hosts[h] for h in hashes[is_new].tolist()), strict=True)
    )
    clients, agents = (
        [origin.removeprefix(kind) for origin in origins if origin.startswith(kind)][:_NAMED]
        for kind in ("client ", "agent ")
    )
    named = ", ".join(f"{host} ({-count:,})" for count, host in new[:_NAMED])
    flooded = ", ".join(f"{host} ({count:,})" for host, count in [*floods.items()][:_NAMED])
    reasons = [
        f"flood of visits to a new host: {flooded}" if floods else "",
        f"new client address: {', '.join(clients)}" if clients else "",
        f"new user agent: {', '.join(agents)}" if agents else "",
        f"new hosts: {len(new):,} of the {len(hashes):,} visited, such as {named}" if new else "",
        _volume(visits, history),
        _hours(visits, history),
        "" if floods else _habits(visits, history, names),
        "" if floods else _shortness(history),
    ]
    days = len(np.unique(visits["second"] // DAY))
    severity: Severity = "medium" if days <= _QUICK_DAYS else "low"
    if floods or resembles or (clients and agents):
        severity = "high"
    return StoredIncident(
        rise.start,
        int(visits["second"][-1]),
        rise.end,
        judged,
        round(rise.evidence, 3),
        severity,
        [reason for reason in reasons if reason],
        [host for _, host in new[:_NAMED]],
        clients,
        agents,
        resembles,
    )


def _volume(visits: NDArray[np.void], history: NDArray[np.void]) -> str:
    most, usual = _daily(visits).max(), _daily(history)
    if most <= max(_BUSY * np.median(usual), np.quantile(usual, 0.95)):
        return ""
    return f"unusual volume: {most:,} visits in a day, where {np.median(usual):,.0f} is usual"


def _hours(visits: NDArray[np.void], history: NDArray[np.void]) -> str:
    counts, usual = (np.bincount(v["second"] // 3600 % 24, minlength=24) for v in (visits, history))
    odd = counts * (usual < _RARE_HOUR * len(history))
    if odd.sum() < _ODD_SHARE * len(visits):
        return ""
    return (
        f"unusual hours: {odd.sum() / len(visits):.0%} of the visits came when the owner seldom "
        f"browses, most in the hour from {odd.argmax():02}:00"
    )


def _habits(visits: NDArray[np.void], history: NDArray[np.void], names: Mapping[int, str]) -> str:
    once_a_day = np.unique(history["second"] // DAY << 32 | history["host"]) & 0xFFFF_FFFF
    hosts, days = np.unique(once_a_day, return_counts=True)
    habits = hosts[days >= max(np.sort(days)[-_HABITS:][0], _HABIT_DAYS)]
    missing = habits[~np.isin(habits, visits["host"])].tolist()
    named = sorted(names[host] for host in missing if host in names)[:_NAMED]
    # An analyst can do nothing with a few missing hosts whose names the gallery does not hold.
    if not missing or (not named and 2 * len(missing) < len(habits)):
        return ""
    which = f", such as {', '.join(named)}" if named else ""
    return (
        f"missing habits: no visit to {len(missing)} of the owner's {len(habits)} most regular "
        f"hosts{which}"
    )


def _shortness(history: NDArray[np.void]) -> str:
    """Warn the analyst when "new" and "unusual" are measured against only a few days."""
    if (days := day_count(history)) >= _SHORT_HISTORY_DAYS:
        return ""
    return f"short history: this is compared with only {days} of the owner's days"


def _daily(visits: NDArray[np.void]) -> NDArray[np.int64]:
    return Bags.of_each([visits]).cut("day").sizes
