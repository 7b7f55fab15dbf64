"""Per-client rates: a leaky bucket, kept as the time at which it will be empty."""

from collections import OrderedDict


class Rates:
    """The table is bounded: past `clients`, the one seen longest ago is forgotten."""

    def __init__(self, per_second: float, burst_seconds: float, clients: int = 100_000) -> None:
        self._interval, self._clients = 1 / per_second, clients
        self._credit = max(burst_seconds - self._interval, 0)
        self._empty_at: OrderedDict[bytes, float] = OrderedDict()

    def delay(self, client: bytes, now: float) -> float:
        """Count a request and return 0, or return the seconds until one would be allowed."""
        empty_at = max(self._empty_at.pop(client, now), now)
        delay = max(empty_at - now - self._credit, 0)
        self._empty_at[client] = empty_at if delay else empty_at + self._interval
        if len(self._empty_at) > self._clients:
            self._empty_at.popitem(last=False)
        return delay
