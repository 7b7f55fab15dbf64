"""Hosts and paths from URLs, `host:port` pairs and bare paths."""

import polars as pl

from nearveil.tables.packed import LINE_BYTES
from nearveil.visits.summary import REASONS, Drop

STARTS_WITH_HOST = r"^(?:[a-zA-Z]*:?//|[\w-]+(?:(?:\.[\w-]+)+\.?(?::\d+)?|:\d+)(?:[/?#]|$))"
NAMES_A_FILE = r"^[^/?#]*\.(?i:[sx]?html?|php|aspx?|jsp|cgi|js|css|gif|jpe?g|png|pdf|txt)(?:[?#]|$)"
"""A page such as `index.html`, which looks like a host."""
COUNTED_LABELS = r"^(?:\(\d+\)[^()\s]+)+\(0\)$"
"""A name as DNS sends it, and as Windows logs it: `(3)www(7)example(0)`."""

_SAMPLE_ROWS = 200
_PLAIN_HOST = r"^[a-z0-9_-][a-z0-9_.-]*[a-z0-9_-]$"
_START = r"^(?:(?i:https?:|:)?//)?"
_AUTHORITY = _START + r"(?:[^/?#:]*(?::[^/?#]*)?@)?(\[[^/\]]*\]|[^/?#:\s]*)(?::\d*)?(?:[/?#]|$)"
_BARE_IPV6 = r"^(?i:[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)$"
_OTHER_SCHEME = r"^(?i:[a-z][a-z0-9+_-]*):(?:\D|$)"
_WEB_SCHEME = r"^(?i:https?)://"


def hosts(addresses: pl.Series) -> pl.DataFrame:
    """`host`, in lower case and without a port, or else `fault`, the reason that there is none.

    An address that is only a path stands in for its host.
    """
    host = _usual_host(addresses.gather_every(1 + len(addresses) // _SAMPLE_ROWS))
    found = addresses.to_frame("address").lazy().select(host=host)
    # Capturing with a regular expression is ten times as slow, so it gets only the odd addresses.
    is_odd = ~pl.col("host").str.contains(_PLAIN_HOST).fill_null(False)
    quick, marks = found.with_columns(is_odd=is_odd).collect()
    odd = marks.arg_true()
    faults = pl.repeat(None, len(quick), dtype=REASONS, eager=True)
    if len(odd):
        mended = _odd_hosts(addresses.gather(odd))
        quick, faults = quick.scatter(odd, mended["host"]), faults.scatter(odd, mended["fault"])
    return pl.DataFrame({"host": quick, "fault": faults})


def _usual_host(sample: pl.Series) -> pl.Expr:
    """Each cut copies the column, so only those that the sample needs are made."""
    host, usual = pl.col("address"), sample.drop_nulls().to_list()
    for scheme in ("https://", "http://"):
        if any(address.startswith(scheme) for address in usual):
            host = host.str.strip_prefix(scheme)
    if any("/" in address for address in usual):
        host = host.str.head(host.str.find("/", literal=True).fill_null(LINE_BYTES))
    return host.str.strip_suffix(":443") if any(":443" in a for a in usual) else host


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


def path(address: pl.Expr) -> pl.Expr:
    """A path without its query or a URL's fragment, either of which may hold a secret."""
    whole = address.str.splitn("?", 2).struct[0]
    after_host = whole.str.replace(_START + "[^/#]*", "").str.splitn("#", 2).struct[0]
    is_path = whole.str.contains("^/($|[^/])")
    return pl.when(is_path).then(whole).otherwise(after_host).str.strip_chars().replace("", None)
