"""Finds the proxy, if any, through which a client must reach a broker."""

import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from nearveil.errors import InputError
from nearveil.search.wire.http import DEFAULT_PORTS, LOOPBACK
from nearveil.search.wire.urls import Url, parse_url


def proxy_for(broker: Url) -> Url | None:
    """Return the proxy that the environment names, or the system's own on macOS and Windows.

    A proxy that cannot be used is an error, since bypassing it would reveal the user's address.
    """
    if re.fullmatch(LOOPBACK, broker.host):  # a token may go there in the clear
        return None
    from urllib.request import getproxies  # slow to import, and loopback has no need of it

    settings = getproxies()
    kind = broker.scheme if broker.scheme in settings else "all"
    if kind not in settings or _is_exempt(broker, settings.get("no", "")):
        return None
    text, variable = settings[kind].strip(), f"{kind.upper()}_PROXY"
    proxy = parse_url(text if "://" in text else f"http://{text}")
    if proxy and proxy.scheme not in DEFAULT_PORTS:
        raise InputError(
            f"{variable} names a kind of proxy, such as SOCKS, that nearveil cannot use; name an "
            "http:// or https:// proxy, or list the broker in NO_PROXY to reach it directly"
        )
    # With a bare / ? or # in the password, the text before it would be taken for the host.
    if not proxy or proxy.path or proxy.has_query_or_fragment:
        raise InputError(
            f"{variable} is not a proxy's URL; write it as http://host:3128 or "
            "http://user:password@host:3128, with the password percent-encoded"
        )
    return proxy


def proxy_headers(proxy: Url) -> dict[str, str]:
    if proxy.credentials is None:
        return {}
    return {"Proxy-Authorization": f"Basic {b64encode(proxy.credentials).decode()}"}


def _is_exempt(broker: Url, no_proxy: str) -> bool:
    from urllib.request import proxy_bypass

    entries = no_proxy.replace(",", " ").split()
    if entries and "*" not in entries:
        with suppress(ValueError):
            # The standard library knows no networks, and would match 10.0.1.1 by the suffix 1.1.
            address = ip_address(broker.name)
            return any(_covers(entry, address, broker.port) for entry in entries)
    return "*" in entries or bool(proxy_bypass(f"{broker.host}:{broker.port}"))


def _covers(entry: str, address: IPv4Address | IPv6Address, port: int) -> bool:
    if entry.count(":") == 1 or entry.startswith("["):
        entry = entry.removesuffix(f":{port}").strip("[]")
    try:
        return address in ip_network(entry, strict=False)
    except ValueError:
        return False
