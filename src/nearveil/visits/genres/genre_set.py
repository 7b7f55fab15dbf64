"""Defines `Genres`, which combines rules, categories, tables and guesses into one answer."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.core.genre_kinds import SENSITIVE
from nearveil.errors import InputError
from nearveil.text.encoder import fingerprint_of
from nearveil.visits.genres.domains import Domains, DomainSource
from nearveil.visits.genres.guesses import encoder, guesser
from nearveil.visits.genres.hosts import SUFFIX_FILE, split_host
from nearveil.visits.genres.known import LOGIN_PATH, KnownSites
from nearveil.visits.genres.names import (
    DEFAULT_GENRES,
    OTHER,
    SITES_FILE,
    WORDS_FILE,
    genre_name,
)
from nearveil.visits.genres.numbering import Numbering
from nearveil.visits.genres.rules import RuleSource, read_rules

MOST_GENRES = 1_000
_TITLES_A_HOST = 3
_HOSTS_AT_ONCE = 20_000
# Raise this with any change to the code that changes a genre, so that old galleries notice.
_REVISION = 1


class Genres:
    """Gives each visit a genre, offline. The first of these that has an answer decides:

    1. `rules`: tables, or mappings such as {"*navy*": "navy", "example.com/jobs": "work"}.
    2. The log's own category column, if `use_categories` is set.
    3. `tables`: files or frames of domain and genre, or unpacked UT1 folders.
    4. Unless `builtin` is off: the list of well-known sites, then the text encoder.

    `names` holds the built-in genres, and then those that rules, tables and `extra` add. Each host
    is classified once, using the titles in the first batch that has it, and then remembered.
    """

    def __init__(
        self,
        *,
        rules: RuleSource | Sequence[RuleSource] = (),
        tables: DomainSource | Sequence[DomainSource] = (),
        use_categories: bool = False,
        extra: str | Sequence[str] = (),
        builtin: bool = True,
    ) -> None:
        self.use_categories, self.builtin = use_categories, builtin
        self._rules = read_rules(_several(rules))
        self._domains = Domains(_several(tables))
        added = {*(rule.genre for rule in self._rules), *self._domains.genres}
        added |= {genre_name(name) for name in _several(extra) if name.strip()}
        self.names = (*DEFAULT_GENRES, *sorted(added.difference(DEFAULT_GENRES)))
        if len(self.names) > MOST_GENRES:
            raise InputError(
                f"the rules and tables make {len(self.names):,} genres and the limit is "
                f"{MOST_GENRES:,}; check that their genre column holds genres, or merge some"
            )
        self.categories: dict[str, str | None] = {}
        """Maps each of the log's categories to its genre, or to None if none matched."""
        self._rule_uses = np.zeros(len(self._rules), np.int64)
        self._dtype = pl.Enum(self.names)
        self._hosts = Numbering()
        self._by_host = np.empty(0, np.int16)
        self._host_rules = np.empty(0, np.int32)
        self._users_own = np.empty(0, np.bool_)

    @cached_property
    def fingerprint(self) -> str:
        """A hex digest of the settings and data that decide genres. Stored models record it."""
        settings = {
            "names": self.names,
            "rules": [astuple(rule) for rule in self._rules],
            "domains": self._domains.digest,
            "categories": self.use_categories,
            "builtin": self.builtin,
            "encoder": encoder().fingerprint,
            "revision": _REVISION,
        }
        return fingerprint_of([SITES_FILE, WORDS_FILE, SUFFIX_FILE], settings)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a visit that can affect its genre. A reader may skip the others."""
        needed = {
            "host": True,
            "path": self.builtin or any(rule.path for rule in self._rules),
            "title": self.builtin,
            "category": self.use_categories,
        }
        return tuple(name for name in needed if needed[name])

    @property
    def unused_rules(self) -> list[str]:
        """The rules that have not yet decided the genre of any visit."""
        return [str(self._rules[number]) for number in np.flatnonzero(self._rule_uses == 0)]

    def of(self, batch: pl.DataFrame) -> pl.Series:
        """Return each visit's genre, as an Enum of `names`. Only the `host` column is required."""
        return pl.Series("genre", self.names, self._dtype).gather(self.numbers(batch))

    def numbers(self, batch: pl.DataFrame) -> NDArray[np.int16]:
        """Return each visit's genre as its position in `names`."""
        if "host" not in batch.columns:
            raise InputError("the visits have no host column; read them with read_visits")
        absent = {"path", "title", "category"}.difference(batch.columns)
        batch = batch.with_columns(pl.lit(None).alias(name) for name in absent)
        batch = batch.select(pl.col("host", "path", "title", "category").cast(pl.String))
        hosts, new = self._hosts.of(batch["host"])
        if len(new):
            self._learn(new, self._titles(batch, hosts, len(new)))
        genres = self._by_host.take(hosts)
        if self.builtin and batch["path"].count():
            rows = batch["path"].str.contains(LOGIN_PATH).arg_true().to_numpy()
            keeps = np.isin(genres[rows], [self.names.index(name) for name in SENSITIVE])
            genres[rows[~(keeps | self._users_own[hosts[rows]])]] = self.names.index("login")
        if self.use_categories:
            self._apply_categories(batch["category"], genres)
        if self._rules:
            self._apply_rules(batch, self._host_rules.take(hosts), genres)
        return genres

    def of_texts(self, texts: Sequence[str]) -> list[str]:
        """Return the built-in genre of each text, such as a page's title."""
        return guesser().of_texts(texts)

    def _titles(self, batch: pl.DataFrame, hosts: NDArray[np.int32], new: int) -> list[list[str]]:
        """Return the first few distinct titles of each new host."""
        first = len(self._hosts) - new
        titles: list[list[str]] = [[] for _ in range(new)]
        if self.builtin and batch["title"].count():
            titled = pl.DataFrame({"host": hosts - first, "title": batch["title"]})
            titled = titled.filter(pl.col("host") >= 0, pl.col("title") != "")
            pairs = pl.col("title").hash(1) ^ pl.col("host").hash(2)
            distinct = titled.filter(pairs.is_first_distinct())
            few = distinct.group_by("host").agg(pl.col("title").head(_TITLES_A_HOST))
            for host, some in few.iter_rows():
                titles[host] = some
        return titles

    def _learn(self, hosts: pl.Series, titles: list[list[str]]) -> None:
        from_tables = self._domains.of(hosts)
        genres = from_tables.fill_null(OTHER)
        if self.builtin:
            for rows in _chunks(from_tables.is_null().arg_true()):
                genres.scatter(rows, _classify(hosts.gather(rows), [titles[row] for row in rows]))
        rules = np.full(len(hosts), len(self._rules), np.int32)
        for number, rule in reversed(list(enumerate(self._rules))):
            if not rule.path:
                rules[rule.covers(hosts.to_frame("host")).to_numpy()] = number
        self._by_host = np.concatenate([self._by_host, self._places(genres)])
        self._host_rules = np.concatenate([self._host_rules, rules])
        self._users_own = np.concatenate([self._users_own, from_tables.is_not_null().to_numpy()])

    def _apply_categories(self, labels: pl.Series, genres: NDArray[np.int16]) -> None:
        distinct = labels.drop_nulls().unique(maintain_order=True)
        if new := [label for label in distinct if label not in self.categories]:
            self.categories |= zip(new, _match_categories(new, self.names), strict=True)
        named = {label: self.categories[label] for label in distinct if self.categories[label]}
        if named:
            taken = labels.replace_strict(named, default=None)
            genres[taken.is_not_null().to_numpy()] = self._places(taken.drop_nulls())

    def _apply_rules(
        self, batch: pl.DataFrame, first: NDArray[np.int32], genres: NDArray[np.int16]
    ) -> None:
        """Overwrite `genres` by the rules. `first` has each visit's first rule without a path."""
        for number, rule in enumerate(self._rules):
            if rule.path:
                first[rule.covers(batch).to_numpy() & (first > number)] = number
        ruled = first < len(self._rules)
        self._rule_uses += np.bincount(first[ruled], minlength=len(self._rules))
        genres[ruled] = self._places(pl.Series([rule.genre for rule in self._rules]))[first[ruled]]

    def _places(self, genres: pl.Series) -> NDArray[np.int16]:
        return genres.cast(self._dtype).to_physical().to_numpy().astype(np.int16)


def _match_categories(labels: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """Match each category to the genre of the same name, or else the nearest in meaning."""
    return [
        genre_name(label) if genre_name(label) in names else None if guess == OTHER else guess
        for label, guess in zip(labels, guesser().of_labels(labels), strict=True)
    ]


def _classify(hosts: pl.Series, titles: Sequence[Sequence[str]]) -> list[str]:
    known = KnownSites()
    parts = [known.tenant(split_host(host)) for host in hosts]
    genres = [known.genre(host) or OTHER for host in parts]
    if rest := [row for row, genre in enumerate(genres) if genre == OTHER]:
        guesses = guesser().of_hosts([parts[row] for row in rest], [titles[row] for row in rest])
        for row, guess in zip(rest, guesses, strict=True):
            genres[row] = known.last_resort(parts[row]) if guess == OTHER else guess
    return genres


def _chunks(rows: pl.Series) -> Iterable[pl.Series]:
    return (rows.slice(start, _HOSTS_AT_ONCE) for start in range(0, len(rows), _HOSTS_AT_ONCE))


def _several(sources: Any) -> Sequence[Any]:
    return sources if isinstance(sources, list | tuple) else [sources]
