"""Looks up genres in the user's domain tables, or in Université Toulouse Capitole's UT1 lists."""

import hashlib
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import PackedFile, read_table
from nearveil.visits.genres.hosts import NOT_A_NAME
from nearveil.visits.genres.names import WORDS_FILE, genre_name, listed
from nearveil.visits.genres.rules import GENRE_COLUMNS, HOST_COLUMNS, text_column, tidy_hosts

DomainSource = str | os.PathLike[str] | pl.DataFrame


class Domains:
    """Maps domains and their subdomains to genres. The longest match wins, then the first row."""

    def __init__(self, sources: Iterable[DomainSource]) -> None:
        frames = [pl.DataFrame(schema={"domain": pl.String, "genre": pl.String})]
        for source in sources:
            is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
            frames.append(_read_ut1(Path(str(source))) if is_folder else _read_table(source))
        table = pl.concat(frames)
        # People write www.example.com for the whole site, unless example.com has its own row.
        sites = table.filter(pl.col("domain").str.starts_with("www."))
        table = pl.concat([table, sites.with_columns(pl.col("domain").str.strip_prefix("www."))])
        self._table = table.unique("domain", keep="first").sort("domain").rechunk()
        self.genres: list[str] = self._table["genre"].unique().sort().to_list()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._table.write_csv().encode()).hexdigest()

    def of(self, hosts: pl.Series) -> pl.Series:
        """Return each host's genre, or null if no table covers the host."""
        genres = pl.repeat(None, len(hosts), dtype=pl.String, eager=True)
        if self._table.is_empty():
            return genres
        has_parents = ~hosts.str.contains(NOT_A_NAME)
        domains = self._table["domain"]
        while hosts.count():
            # A binary search, since a join would hash millions of domains for every batch.
            nearest = self._table[domains.search_sorted(hosts).clip(0, len(domains) - 1)]
            found = nearest["genre"].set(nearest["domain"].ne_missing(hosts), None)
            genres = genres.fill_null(found)
            hosts = hosts.str.extract(r"\.(.+)").set(genres.is_not_null() | ~has_parents, None)
        return genres


def _read_table(source: DomainSource) -> pl.DataFrame:
    table = read_table(source, HOST_COLUMNS + GENRE_COLUMNS)
    domains = tidy_hosts(text_column(table, HOST_COLUMNS))
    genres = text_column(table, GENRE_COLUMNS)
    filled = (domains != "") | (genres != "")
    faults = {
        "has no domain; fill it in, or remove the row": filled & (domains == ""),
        "has no genre; fill it in, or remove the row": filled & (genres == ""),
        "is not a single domain; use a rule for a pattern or a path": domains.str.contains(
            r"[\s*/,;]"
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.name}, {table.place(rows.arg_true()[0])} {fault}")
    genres = genres.replace({label: genre_name(label) for label in genres.unique()})
    return pl.DataFrame({"domain": domains, "genre": genres}).filter(filled)


def _read_ut1(folder: Path) -> pl.DataFrame:
    """Read a UT1 folder, leaving out the lists that name a threat or a policy and not a topic."""
    genres = listed(WORDS_FILE, "ut1")
    files = [path for depth in ("", "*/", "*/*/") for path in folder.glob(f"{depth}domains")]
    # The archive has several names for one list, as links.
    lists = {path.resolve() for path in files if path.is_file() and path.stat().st_size}
    frames = []
    # A short list is the more specific, so it goes first.
    for path in sorted(lists, key=lambda path: (path.stat().st_size, path.parent.name)):
        label = genre_name(path.parent.name)
        if genres.get(label) != "none":
            blocks = PackedFile(path).blocks()
            lines = pl.concat([pl.read_lines(block) for block in blocks]).to_series()
            domains = tidy_hosts(lines.str.strip_chars()).to_frame("domain")
            domains = domains.filter(pl.col("domain").str.contains("^[^#]"))
            frames.append(domains.with_columns(genre=pl.lit(genres.get(label, label))))
    if not frames:
        raise InputError(
            f"{folder} has no list of domains by topic, such as games/domains; "
            "give the unpacked UT1 folder, or a table with the columns domain and genre"
        )
    return pl.concat(frames)
