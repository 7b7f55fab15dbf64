"""Finds the address that a request came from, trusting only the proxies that were named."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from starlette.datastructures import Headers
from starlette.types import Scope

from nearveil.errors import InputError
from nearveil.search.wire.http import LOOPBACK

_PROXY_HEADER = re.compile(rb"forwarded|via|x-forwarded-.*|.*-(real|client|connecting)-ip")
_LOOPBACK_HOST = re.compile(rf"({LOOPBACK}|0\.0\.0\.0|\[::\])(:\d+)?", re.IGNORECASE)
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")
_LONGEST_ADDRESS = 64

Address = IPv4Address | IPv6Address


class Addresses:
    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        try:
            self._proxies = [ip_network(proxy, strict=False) for proxy in trusted_proxies]
        except ValueError as error:
            raise InputError(f"{error}; name a proxy as 127.0.0.1 or 10.0.0.0/8") from None
        self._warned = False

    def client(self, scope: Scope, headers: Headers) -> bytes | None:
        """Return a key for the client's address, or None for a direct client on loopback."""
        if (address := _peer(scope)) is None:
            return b""  # behind a Unix socket, all clients count as one
        if self._is_proxy(address):
            # Each proxy appends its peer, so anything left of an untrusted address may be forged.
            for hop in reversed(",".join(headers.getlist("x-forwarded-for")).split(",")):
                if (earlier := parse_address(hop.strip()[:_LONGEST_ADDRESS])) is None:
                    break
                if not self._is_proxy(address := earlier):
                    break
        elif address.is_loopback:
            if not _seems_forwarded(scope, headers):
                return None
            self._warn(address)
        return network_of(address)

    def _is_proxy(self, address: Address) -> bool:
        return any(address in proxy for proxy in self._proxies)

    def _warn(self, proxy: Address) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("nearveil").warning(
                "Requests from %s seem to come through a proxy, so they share one client's rate. "
                "If the proxy sets X-Forwarded-For, name it with --trusted-proxy.",
                proxy,
            )


@lru_cache(maxsize=1024)
def parse_address(text: str) -> Address | None:
    if with_port := _WITH_PORT.fullmatch(text):
        text = with_port[1] or with_port[2]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def network_of(address: Address) -> bytes:
    """Return an IPv4 address whole, or the /64 of an IPv6 one, which one subscriber holds."""
    return address.packed[:8]


def is_direct_loopback(scope: Scope, headers: Headers) -> bool:
    """Whether a request came from this machine with no proxy. A Unix socket counts as a proxy."""
    address = _peer(scope)
    return address is not None and address.is_loopback and not _seems_forwarded(scope, headers)


def _peer(scope: Scope) -> Address | None:
    return parse_address(scope["client"][0]) if scope.get("client") else None


def _seems_forwarded(scope: Scope, headers: Headers) -> bool:
    """Whether a request shows any sign of having passed through a proxy.

    A bare nginx `proxy_pass` adds no header, but it uses HTTP/1.0.
    """
    return (
        scope["http_version"] == "1.0"
        or not _LOOPBACK_HOST.fullmatch(headers.get("host", ""))
        or any(_PROXY_HEADER.fullmatch(name) for name, _ in headers.raw)
    )
