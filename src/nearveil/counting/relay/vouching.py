"""The index versions and the ledger key that a relay vouches for, and how they may change.

Every report names the version of the index that its ad came from. A broker that could get any
number of versions approved could give each reader a different one, and so recognise their reports.
A ledger could do the same with keys. So the relay lists only a few versions at a time, limits how
fast new ones come, and lets only the publisher change the key.
"""

import msgspec
from msgspec.structs import replace

from nearveil.ads.reporting import Notice

OVERLAP_SECONDS = 60
"""How long a version stays listed once it is replaced. The broker serves it for as long."""
EARLIER_VERSIONS = 2
_HOUR = 3600


class Vouched(msgspec.Struct, frozen=True):
    """The stored state from which the relay's notice is made. Times are in seconds since 1970."""

    from_ledger: Notice | None = None
    """The ledger's latest notice with the trusted key, without its own list of versions."""
    current: str | None = None
    earlier: list[tuple[str, float]] = []
    """The versions that were replaced, newest first, each with the end of its listing."""
    rested_at: float = 0
    """The time at which the allowance of new versions will be full again."""

    def versions(self, now: float) -> list[str]:
        earlier = [version for version, end in self.earlier if 0 < end - now <= OVERLAP_SECONDS]
        return [self.current, *earlier] if self.current else []

    def notice(self, now: float) -> Notice | None:
        """Return the notice for devices, or None until the ledger and the broker have answered."""
        if not self.from_ledger or not self.current:
            return None
        return replace(self.from_ledger, versions=self.versions(now))

    def delay(self, now: float, per_hour: int) -> float:
        """Return the wait in seconds for a new version. Up to an hour's allowance builds up."""
        return max(self._owed(now) - (per_hour - 1) * _HOUR / per_hour, 0)

    def with_version(self, version: str, now: float, per_hour: int) -> "Vouched":
        replaced = [(self.current, now + OVERLAP_SECONDS)] if self.current else []
        earlier = [pair for pair in replaced + self.earlier if pair[0] != version]
        rested_at = now + self._owed(now) + _HOUR / per_hour
        return Vouched(self.from_ledger, version, earlier[:EARLIER_VERSIONS], rested_at)

    def _owed(self, now: float) -> float:
        owed = self.rested_at - now
        return owed if 0 < owed <= 2 * _HOUR else 0  # any more means that the clock was set back
