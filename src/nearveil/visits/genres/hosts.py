"""Splits a host's name into parts, using the Public Suffix List with its private suffixes."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import publicsuffixlist

SUFFIX_FILE = Path(publicsuffixlist.PSLFILE)

# An address, or the path that stands in for the host in a log that has none.
NOT_A_NAME = r"[:/]|^[\d.]*$"
_NOT_A_NAME = re.compile(NOT_A_NAME)


class HostParts(NamedTuple):
    """A host's parts. Those of mail.example.co.uk are ("mail",), "example" and "co.uk"."""

    subdomains: tuple[str, ...]
    name: str
    suffix: str


def is_name(host: str) -> bool:
    return not _NOT_A_NAME.search(host)


def split_host(host: str) -> HostParts:
    """Split a host. An IP address, a path or a single word is returned whole, as the name."""
    suffix = _suffixes().publicsuffix(host) if is_name(host) else None
    if suffix == host:  # gov.uk and github.io are public suffixes, and also sites.
        suffix = host.partition(".")[2]
    if not suffix:
        return HostParts((), host, "")
    *subdomains, name = host.removesuffix(".").removesuffix(f".{suffix}").split(".")
    return HostParts(tuple(subdomains), name, suffix)


def site_of(host: str) -> str:
    """Return the domain that one owner holds, such as example.co.uk or a.github.io.

    An IP address is returned unchanged.
    """
    _, name, suffix = split_host(host)
    return f"{name}.{suffix}" if suffix else name


def in_ascii(host: str) -> str:
    """Return a name in punycode, as browsers send it, or unchanged if IDNA cannot encode it."""
    with suppress(UnicodeError):
        return host.encode("idna").decode()
    return host


def in_own_script(label: str) -> str:
    """Decode a punycode label, so that xn--bcher-kva becomes bücher."""
    if label.startswith("xn--"):
        with suppress(UnicodeError):
            return label.encode().decode("idna")
    return label


@cache
def _suffixes() -> publicsuffixlist.PublicSuffixList:
    return publicsuffixlist.PublicSuffixList()
