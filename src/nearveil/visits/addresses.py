"""Takes hosts and paths from addresses, which are URLs, `host:port` pairs or bare paths."""

import polars as pl

from nearveil.visits.summary import REASONS, Drop

STARTS_WITH_HOST = r"^(?:[a-zA-Z]*:?//|[\w-]+(?:(?:\.[\w-]+)+\.?(?::\d+)?|:\d+)(?:[/?#]|$))"
NAMES_A_FILE = r"^[^/?#]*\.(?i:[sx]?html?|php|aspx?|jsp|cgi|js|css|gif|jpe?g|png|pdf|txt)(?:[?#]|$)"
"""Matches a page such as `index.html`, which would otherwise look like a host."""
COUNTED_LABELS = r"^(?:\(\d+\)[^()\s]+)+\(0\)$"
"""Matches a name in the form that Windows' DNS server logs: `(3)www(7)example(0)`."""

_SAMPLE_ROWS = 200
_END = 2**31 - 1
"""A position past the end of any address."""
_PLAIN_HOST = r"^[a-z0-9_-][a-z0-9_.-]*[a-z0-9_-]$"
_HOST_FOLLOWS = r"^(?i:https?:|:)?//"
_AUTHORITY = (
    rf"^(?:{_HOST_FOLLOWS})?(?:[^/?#:]*(?::[^/?#]*)?@)?"
    r"(\[[^/\]]*\]|[^/?#:\s]*)(?::\d*)?(?:[/?#]|$)"
)
_BARE_IPV6 = r"^(?i:[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)$"
_OTHER_SCHEME = r"^(?i:[a-z][a-z0-9+_-]*):(?:\D|$)"
_WEB_SCHEME = r"^(?i:https?)://"


def hosts(addresses: pl.Series) -> pl.DataFrame:
    """Return each address's `host`, in lower case and without a port.

    Where there is no host, the column `fault` gives the reason to drop the record. If an address is
    only a path, the path is used as its host.
    """
    found = _plain_hosts(addresses)
    faults = pl.repeat(None, len(found), dtype=REASONS, eager=True)
    # Capturing with a regular expression is ten times as slow, so it gets only the odd addresses.
    distinct = found.unique(maintain_order=True)
    if not distinct.str.contains(_PLAIN_HOST).all(ignore_nulls=False):
        odd = (~found.str.contains(_PLAIN_HOST).fill_null(False)).arg_true()
        mended = _odd_hosts(addresses.gather(odd))
        found = found.clone().scatter(odd, mended["host"])
        faults = faults.scatter(odd, mended["fault"])
    return pl.DataFrame({"host": found, "fault": faults})


def _plain_hosts(addresses: pl.Series) -> pl.Series:
    """Cut the host out of the usual kinds of address. Other kinds give text that is no host.

    Each cut takes a pass over the column, so it is made only if a sample of the addresses needs it.
    """
    sample = addresses.gather_every(1 + len(addresses) // _SAMPLE_ROWS).drop_nulls().to_list()
    for scheme in ("https://", "http://"):
        if any(address.startswith(scheme) for address in sample):
            addresses = addresses.str.strip_prefix(scheme)
    if any("/" in address for address in sample):
        addresses = addresses.str.head(addresses.str.find("/", literal=True).fill_null(_END))
    return addresses.str.strip_suffix(":443") if any(":443" in a for a in sample) else addresses


def _odd_hosts(addresses: pl.Series) -> pl.DataFrame:
    address, host = pl.col("address").str.strip_chars(), pl.col("host")
    is_path = address.str.contains("^/($|[^/])")
    is_ipv6 = address.str.contains(_BARE_IPV6)
    not_web = address.str.contains(_OTHER_SCHEME) & ~address.str.contains(_WEB_SCHEME) & ~is_ipv6
    found = (
        pl.when(is_path)
        .then(address.str.splitn("?", 2).struct[0].str.strip_chars())
        .when(address.str.contains(COUNTED_LABELS))
        .then(address.str.replace_all(r"\(\d+\)", ".").str.strip_chars("."))
        .when(is_ipv6)
        .then(address)
        .when(~not_web & ~address.str.contains(r"^(?i:https?):(//)?$"))
        .then(address.str.extract(_AUTHORITY).str.strip_chars("[].*"))
    )
    frame = addresses.to_frame("address").with_columns(
        host=found.str.to_lowercase().replace(["", "-"], None)
    )
    fault = pl.when(not_web).then(Drop.NOT_WEB.literal).when(host.is_null())
    return frame.select(host, fault=fault.then(Drop.NO_HOST.literal))


def paths(addresses: pl.Series) -> pl.Series:
    """Return each address's path, or null. A query or fragment may hold a secret, and is cut off.

    A bare path comes from a server's log, where # is an ordinary character and so is kept.
    """
    has_start = addresses.str.contains(_HOST_FOLLOWS).fill_null(False)
    rest = addresses
    if has_start.any():
        slash = addresses.str.find("/", literal=True).fill_null(0)
        rest = addresses.str.slice((slash + len("//")) * has_start)
    start, end = rest.str.find("/", literal=True).fill_null(_END), rest.str.find("[?#]")
    if end.count() and (is_bare := (start == 0) & ~has_start).any():
        end = rest.str.find("?", literal=True).zip_with(is_bare, end)
    length = (end.fill_null(_END).cast(pl.Int64) - start).clip(0)
    return rest.str.slice(start, length).str.strip_chars().replace("", None)
