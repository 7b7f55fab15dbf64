"""The cells of tables of rules and domains, as people type them."""

from collections.abc import Sequence

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.visits.genres.hosts import in_ascii

HOST_COLUMNS = ("host", "domain", "hostname", "site", "website", "pattern", "url", "rule")
GENRE_COLUMNS = ("genre", "category", "label", "topic", "class")

SCHEME = r"^[a-z][a-z\d+.-]*://"


def column(table: Table, names: Sequence[str]) -> pl.Series:
    """The column with one of these names, as trimmed text in which a blank cell is ""."""
    name = table.find([*names, *(f"{name}s" for name in names)])
    if name is None:
        raise InputError(
            f"{table.name} has no column named {names[0]} or {names[1]}, only {table.listing()}; "
            'its first row should name the columns, as in "host,genre"'
        )
    if table.frame[name].dtype.is_nested():
        raise InputError(f"{table.name}: column {name!r} holds lists; give one value a row")
    return table.frame[name].cast(pl.String).str.strip_chars().fill_null("")


def tidy_hosts(hosts: pl.Series) -> pl.Series:
    """Hosts as visits have them. A leading "*." goes, since a domain covers its subdomains."""
    bare = hosts.str.to_lowercase().str.replace(SCHEME, "").str.strip_prefix("*.")
    bare = bare.str.strip_chars_end("/").str.strip_chars(".")
    ported = bare.filter(bare.str.contains(r"^\[|^[^:]*:\d+$"))
    foreign = bare.filter(bare.str.len_bytes() != bare.str.len_chars())
    changes = {host: in_ascii(_without_port(host)) for host in [*ported, *foreign]}
    return bare.replace(changes) if changes else bare


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
