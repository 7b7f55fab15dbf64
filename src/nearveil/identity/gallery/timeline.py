"""An incident's days, hour by hour, beside its owner's usual week."""

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, hours_of
from nearveil.identity.gallery.accounts import Accounts
from nearveil.identity.gallery.results import Timeline, clock
from nearveil.identity.monitor.account import Account
from nearveil.identity.monitor.incidents import Incident, StoredIncident
from nearveil.visits.profiles import HOURS_A_WEEK

_DAYS_BEFORE = 3
_MOST_DAYS = 21


def timeline(
    accounts: Accounts,
    account: Account,
    stored: StoredIncident,
    incident: Incident,
    history: NDArray[np.void],
) -> Timeline:
    # A long incident is drawn up to its last report, which may be of a late flood.
    first = max(stored.start // DAY - _DAYS_BEFORE, stored.time // DAY - _MOST_DAYS + 1)
    count = min(stored.end // DAY - first + 1, _MOST_DAYS)
    sittings = account.between(first * DAY, (first + count - 1) * DAY)
    suspect = [s for s in sittings if s.first >= stored.start and (s.evidence or 0) > 0]

    def by_hour(visits: NDArray[np.void]) -> NDArray[np.int64]:
        hours = visits["second"] // 3600 - 24 * first
        shown = hours[(hours >= 0) & (hours < 24 * count)]
        return np.bincount(shown, minlength=24 * count).reshape(count, 24)

    earlier = history[history["second"] < stored.start]
    weeks = max(1, len(np.unique((earlier["second"] // DAY + 3) // 7)))  # 1970 began on a Thursday
    usual = np.bincount(hours_of(earlier), minlength=HOURS_A_WEEK).reshape(7, 24) / weeks
    return Timeline(
        incident,
        [clock(day * DAY)[:10] for day in range(first, first + count)],
        (by_hour(history) + by_hour(accounts.read(incident.user, sittings)[0])).tolist(),
        (by_hour(accounts.read(incident.user, suspect)[0]) > 0).tolist(),
        usual.tolist(),
    )
