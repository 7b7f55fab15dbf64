"""Reads and applies the user's own rules, which give a genre to a pattern of host and path."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import Table, read_table
from nearveil.visits.genres.hosts import in_ascii, is_name
from nearveil.visits.genres.names import genre_name

HOST_COLUMNS = ("host", "domain", "hostname", "site", "website", "pattern", "url", "rule")
GENRE_COLUMNS = ("genre", "category", "label", "topic", "class")

SCHEME = r"^[a-z][a-z\d+.-]*://"

_PATH_COLUMNS = ("path", "urlpath", "pathprefix")

RuleSource = str | os.PathLike[str] | Mapping[str, str] | pl.DataFrame


def text_column(table: Table, names: Sequence[str]) -> pl.Series:
    """Return the column that has one of these names, as trimmed text. A blank cell is ""."""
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
    """Spell hosts as visits do. A leading "*." is removed, since a domain covers subdomains."""
    bare = hosts.str.to_lowercase().str.replace(SCHEME, "").str.strip_prefix("*.")
    bare = bare.str.strip_chars_end("/").str.strip_chars(".")
    ported = bare.filter(bare.str.contains(r"^\[|^[^:]*:\d+$"))
    foreign = bare.filter(bare.str.len_bytes() != bare.str.len_chars())
    changes = {host: in_ascii(_without_port(host)) for host in [*ported, *foreign]}
    return bare.replace(changes) if changes else bare


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


@dataclass(frozen=True)
class Rule:
    """A rule matches a host, its subdomains, and pages under `path`. A * matches any text."""

    host: str
    path: str
    genre: str

    def __str__(self) -> str:
        return f"{self.host}{self.path}={self.genre}"

    @property
    def host_regex(self) -> str:
        # An address has no subdomains: 10.1.* must not cover 192.10.1.5.
        start = r"(?:^|\.)" if is_name(self.host.replace("*", "")) else "^"
        return f"{start}{_regex(self.host)}$"

    @property
    def path_regex(self) -> str:
        # /news covers /news/today and /news.html, but not /newsletter.
        return f"(?i)^{_regex(self.path)}" + (r"(?:[/.]|$)" if self.path[-1].isalnum() else "")

    def covers(self, visits: pl.DataFrame) -> pl.Series:
        host = pl.col("host")
        covered = host.str.contains(self.host_regex) if self.host != "*" else host.is_not_null()
        if self.path:
            covered &= pl.col("path").str.contains(self.path_regex)
        return visits.select(covered.fill_null(False)).to_series()


def read_rules(sources: Iterable[RuleSource]) -> list[Rule]:
    """Read rules from tables and from mappings of pattern to genre. Earlier rules win."""
    rules = []
    for source in sources:
        if isinstance(source, Mapping):
            rules += [_rule(*pair, f"the rule {pair[0]!r}") for pair in source.items()]
        else:
            rules += _table_rules(read_table(source, HOST_COLUMNS + GENRE_COLUMNS + _PATH_COLUMNS))
    return rules


def _table_rules(table: Table) -> list[Rule]:
    blank = pl.repeat("", table.frame.height, eager=True)
    has_paths = table.find(_PATH_COLUMNS) is not None
    paths = text_column(table, _PATH_COLUMNS) if has_paths else blank
    hosts = (
        blank if has_paths and not table.find(HOST_COLUMNS) else text_column(table, HOST_COLUMNS)
    )
    rows = zip(hosts, paths, text_column(table, GENRE_COLUMNS), strict=True)
    return [
        _rule(
            f"{host.rstrip('/')}/{path.lstrip('/')}" if path else host,
            genre,
            f"{table.name}, {table.place(row)}",
        )
        for row, (host, path, genre) in enumerate(rows)
        if host or path or genre
    ]


def _rule(pattern: str, genre: str, place: str) -> Rule:
    host, _, path = re.sub(SCHEME, "", pattern.strip().lower()).partition("/")
    if not genre.strip() or not (host or path):
        lacking = "host or path" if genre.strip() else "genre"
        raise InputError(f"{place} has no {lacking}; fill it in, or remove the rule")
    if re.search(r"[\s,;|\\^$()]", host):
        raise InputError(
            f"{place}: {host!r} is not a host; give one host in each rule, "
            "with * for any text, as in *navy*"
        )
    if re.search(r"[?#]", pattern):
        raise InputError(f"{place}: a visit's path has no query; end the rule before ? or #")
    host = tidy_hosts(pl.Series([host]))[0].removeprefix("www.") or "*"
    path = path.removesuffix("/*").strip("/")
    return Rule(host, "" if path in ("", "*") else f"/{path}", genre_name(genre))


def _regex(pattern: str) -> str:
    return ".*".join(map(pl.escape_regex, pattern.split("*")))
