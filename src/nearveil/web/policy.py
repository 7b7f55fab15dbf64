"""Whom a broker serves, and how much."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nearveil.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Policy:
    origins: Sequence[str] = ()
    """The sites whose pages may search, besides those on loopback. "*" allows any."""
    tokens: Sequence[str] = field(default=(), repr=False)
    """Bearer tokens. If there are any, every request but the health check must bear one."""
    metrics_tokens: Sequence[str] = field(default=(), repr=False)
    """Tokens that allow only the metrics. If there are any, the metrics need one."""
    trusted_proxies: Sequence[str] = ()
    """The addresses and networks whose X-Forwarded-For is believed."""
    rate: float = 50
    """The requests a second of one client, who may save up `burst_seconds` of them. 0 is off."""
    burst_seconds: float = 10
    at_once: int = 32
    """The unfinished requests of one client. It is off when `rate` is."""
    queue: int = 64
    """The queries that are being answered or wait to be."""
    buffer_bytes: int = 256 << 20
    """The most bytes that all queries and replies together may hold in memory."""

    # The rest is kept by `nearveil.web.server`, since an ASGI application sees no connections.
    connections: int = 1_000
    patience_seconds: float = 10
    """The wait for a request's headers, or a pause in its body. A slow reader gets thrice this."""
    idle_seconds: float = 75
    """The wait between requests. It exceeds a proxy's usual minute, so the proxy closes first."""

    def __post_init__(self) -> None:
        if not self.rate >= 0:
            raise InputError(f"the rate is {self.rate}; give requests a second, or 0 for no limit")


DEFAULT_POLICY = Policy()
