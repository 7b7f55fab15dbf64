"""The settings that say which clients a server accepts, and how much work it takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nearveil.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Policy:
    origins: Sequence[str] = ()
    """The sites whose pages may search, besides those on loopback. "*" allows any."""
    tokens: Sequence[str] = field(default=(), repr=False)
    """Bearer tokens. If there are any, every request except the health check needs one."""
    metrics_tokens: Sequence[str] = field(default=(), repr=False)
    """Tokens that allow only the metrics. If there are any, the metrics need one."""
    trusted_proxies: Sequence[str] = ()
    """The addresses and networks of proxies whose X-Forwarded-For header is trusted."""
    rate: float = 50
    """Requests a second for each client, with bursts of `burst_seconds` times as many. 0 is off."""
    burst_seconds: float = 10
    at_once: int = 32
    """The most requests that one client may have in progress. A `rate` of 0 turns this off too."""
    queue: int = 64
    """The most queries that may be running or waiting at one time."""
    buffer_bytes: int = 256 << 20
    """The most bytes that all queries and replies together may hold in memory."""

    # The rest is kept by `nearveil.web.server`, since an ASGI application sees no connections.
    connections: int = 1_000
    patience_seconds: float = 10
    """The timeout for a request's headers, and for a pause in its body.

    A client that stops reading its reply gets three times as long.
    """
    idle_seconds: float = 75
    """The timeout between requests. It exceeds a proxy's usual minute, so the proxy closes first.
    """

    def __post_init__(self) -> None:
        if not self.rate >= 0:
            raise InputError(f"the rate is {self.rate}; give requests a second, or 0 for no limit")


DEFAULT_POLICY = Policy()
