"""What a relay vouches for, and the rules by which that may change.

Every report names its manifest's version. A broker that could have a new version vouched for at
will could give each reader their own, and so could a ledger that changed its key. So few versions
are listed at a time, new ones come at a bounded rate, and only the publisher can change the key.
"""

import msgspec
from msgspec.structs import replace

from nearveil.ads.reporting import Notice

OVERLAP_SECONDS = 60
"""How long a version stays listed once it is replaced. The broker serves it for as long."""
EARLIER_VERSIONS = 2
_HOUR = 3600


class Vouched(msgspec.Struct, frozen=True):
    """Times are in seconds since 1970."""

    from_ledger: Notice | None = None
    """The latest notice that bore the pinned key, without the ledger's own list of versions."""
    current: str | None = None
    earlier: list[tuple[str, float]] = []
    """The versions that were replaced, newest first, each with the end of its listing."""
    rested_at: float = 0
    """When the whole allowance of new versions will be back."""

    def versions(self, now: float) -> list[str]:
        earlier = [version for version, end in self.earlier if 0 < end - now <= OVERLAP_SECONDS]
        return [self.current, *earlier] if self.current else []

    def notice(self, now: float) -> Notice | None:
        """What devices are told, once both the ledger and the broker have answered."""
        if not self.from_ledger or not self.current:
            return None
        return replace(self.from_ledger, versions=self.versions(now))

    def delay(self, now: float, per_hour: int) -> float:
        """The seconds until a new version may be listed. An hour's allowance can be saved up."""
        return max(self._owed(now) - (per_hour - 1) * _HOUR / per_hour, 0)

    def with_version(self, version: str, now: float, per_hour: int) -> "Vouched":
        replaced = [(self.current, now + OVERLAP_SECONDS)] if self.current else []
        earlier = [pair for pair in replaced + self.earlier if pair[0] != version]
        rested_at = now + self._owed(now) + _HOUR / per_hour
        return Vouched(self.from_ledger, version, earlier[:EARLIER_VERSIONS], rested_at)

    def _owed(self, now: float) -> float:
        owed = self.rested_at - now
        return owed if 0 < owed <= 2 * _HOUR else 0  # any more means that the clock was set back
