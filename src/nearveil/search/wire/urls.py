"""The parts of a URL, in the form that goes on the wire."""

import re
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from urllib.parse import quote, unquote_to_bytes, urlsplit

from nearveil.search.wire.http import DEFAULT_PORTS


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    """The host in lower-case ASCII. An IPv6 address keeps its brackets."""
    given_port: int | None
    path: str
    """The percent-encoded path, with no trailing slash."""
    credentials: bytes | None = field(repr=False)
    """The user and the password with a colon between them, as Basic authentication wants."""
    has_query_or_fragment: bool

    @property
    def name(self) -> str:
        """The host as a resolver or a certificate writes it."""
        return self.host.strip("[]").replace("%25", "%")

    @property
    def port(self) -> int:
        return DEFAULT_PORTS[self.scheme] if self.given_port is None else self.given_port

    @property
    def authority(self) -> str:
        return self.host if self.given_port is None else f"{self.host}:{self.given_port}"

    def __str__(self) -> str:
        """Return the URL without its credentials, so that an error may quote it."""
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(text: str) -> Url | None:
    """Parse a URL, or return None unless it has a scheme and a well-formed host and port."""
    try:
        parts = urlsplit(text)
        host, port = _ascii_host(parts.hostname or ""), parts.port
        path = quote(parts.path.rstrip("/"), safe="/%!$&'()*+,;=:@")
        user = f"{parts.username}:{parts.password or ''}"
        credentials = unquote_to_bytes(user) if parts.username or parts.password else None
    except ValueError:
        return None
    if not parts.scheme:
        return None
    return Url(parts.scheme, host, port, path, credentials, bool(parts.query or parts.fragment))


def _ascii_host(host: str) -> str:
    if re.fullmatch(r"[0-9a-f.]*:[0-9a-f:.]+(%\w+)?", host, re.ASCII):
        IPv6Address(host)
        return f"[{host}]"
    encoded = host.encode("idna")
    # Python's IDNA is the older one, which turns faß.example into another site's fass.example.
    altered = not host.isascii() and encoded.decode("idna") != host
    if altered or not re.fullmatch(rb"[a-z0-9._-]+", encoded):
        raise ValueError("not a host name")
    return encoded.decode()
