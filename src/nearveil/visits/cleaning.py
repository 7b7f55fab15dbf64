"""Turns a batch of records of any format into visits, and counts the records that it drops."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from typing import Any

import polars as pl

from nearveil.tables.times import DateOrder, is_number, join_date_and_time, parse_times
from nearveil.visits import addresses, lookups, redirects
from nearveil.visits.options import APPLE_EPOCH, ORIGINS, SCHEMA, VISIT_YEARS
from nearveil.visits.people import People
from nearveil.visits.sample import NOBODY, UNSET
from nearveil.visits.summary import REASONS, Drop
from nearveil.visits.zones import wall_clock, zone_offsets

_TEXT_ROLES = (
    "user",
    "client",
    "url",
    "host",
    "path",
    "title",
    "category",
    "transition",
    "status",
    "zone",
    "query_type",
    "event",
)
_SECOND_ACCOUNTS = ["fileinfo", "alert", "anomaly"]
"""Suricata's event types that describe a request which also has its own record."""
_DECIMALS = r"^(\d+)\.0$"
"""pandas writes the id 17 as 17.0 in a column that has an empty cell."""
_PORT = _DECIMALS + r"|^((?:\d{1,3}\.){3}\d{1,3})[:#]\d.*"
_MAYBE_UNTIDY = r"[^!-~]|[:#]|^\d+\.0$"
_DAY, _QUARTER_HOUR = 86_400 * 10**6, 900 * 10**6


@dataclass(frozen=True)
class Context:
    """The facts about a source that are needed to clean its records."""

    owner: str
    """The user to give the visits to, if no column names one."""
    people: People
    timezone: str
    dated: Callable[[pl.Series], pl.Series]
    """A function that adds the year to times that have none."""
    date_order: Callable[[], DateOrder]
    columns: Sequence[str]
    is_saved: bool = False
    """Whether nearveil wrote the source. If so, even `unknown` is a real user's name."""


@dataclass(frozen=True)
class Batch:
    """The visits of one batch, with the counts that the summary needs."""

    visits: pl.DataFrame
    users: list[str]
    others: list[str]
    """The users whose visits were dropped because of --user."""
    names_nobody: bool
    ends: list[datetime]
    """The earliest and latest of the times that have a zone, and of those that have none."""
    records: int
    dropped: Counter[str]
    facts: Counter[str]
    """The number of visits that each note applies to. `SourceTally.notes` reads them."""
    first_unreadable: tuple[int, str] | None
    """The position in the batch of the first unreadable record, and the cause."""

    def renamed(self, users: dict[str, str]) -> "Batch":
        if not users:
            return self
        visits = self.visits.with_columns(pl.selectors.matches("^user$").replace(users))
        return replace(self, visits=visits, users=[users.get(name, name) for name in self.users])


def to_visits(task: tuple[pl.LazyFrame, lookups.Relay], context: Context) -> Batch:
    """Parse and clean one batch. Several threads run this at once, on different batches."""
    lazy, relay = task
    with closing(relay):
        return _to_visits(_needed(lazy, context.columns).collect().rechunk(), relay, context)


def _needed(records: pl.LazyFrame, wanted: Sequence[str]) -> pl.LazyFrame:
    """Leave out the columns that nobody asked for. The path is needed if there is no host."""
    roles = records.collect_schema().names()
    optional = {"agent", "title", "category", *(["path"] if {"url", "host"} & {*roles} else [])}
    return records.select(role for role in roles if role in wanted or role not in optional)


def _to_visits(records: pl.DataFrame, relay: lookups.Relay, context: Context) -> Batch:
    records, wrapped = redirects.unwrapped(_with_text(records))
    written = join_date_and_time(records)
    times = _times(records, context.dated(written), context)
    frame = records.drop("host", strict=False).hstack([*times, *_hosts(records)])
    unset = {"user": UNSET if context.is_saved else NOBODY, "category": UNSET}
    frame = frame.with_columns(
        _labels(frame[role], unset=unset[role]) for role in unset if role in frame
    )
    frame = frame.with_columns(named=_names(frame, context.owner)).with_columns(drop=_drop(records))
    if len(wrapped):
        frame = _dropping(frame, redirects.arrivals(_keyed(frame), wrapped), Drop.REDIRECT)
    if "lookup" in frame:
        repeats = relay.repeats(_keyed(frame, pl.col("lookup")))
        frame = _dropping(frame, repeats, Drop.REPEATED_LOOKUP)
    frame, others = _dropping_other_users(frame, context.people)

    kept, counts = frame, Counter[str]()
    if frame["drop"].count():
        kept = frame.filter(pl.col("drop").is_null())
        counts.update(dict(frame["drop"].drop_nulls().value_counts().iter_rows()))
    visits = _visits(kept, context)
    zoned, unzoned = visits["utc"], visits["time"].filter(visits["utc"].is_null())
    ends: list[Any] = [zoned.min(), zoned.max(), unzoned.min(), unzoned.max()]
    return Batch(
        visits=visits[list(context.columns)],
        users=_distinct(visits["user"]).to_list(),
        others=others,
        names_nobody="user" not in records and "client" not in records,
        ends=[end for end in ends if end],
        records=records.height,
        dropped=counts,
        facts=_facts(kept) + Counter(early=_may_count_from_2001(written, ends[0])),
        first_unreadable=_first_unreadable(frame, written) if counts[Drop.UNREADABLE] else None,
    )


def _with_text(records: pl.DataFrame) -> pl.DataFrame:
    """Cast to text the columns that a typed source, such as Parquet, holds in another type."""
    schema = records.schema
    typed = [role for role in _TEXT_ROLES if schema.get(role, pl.String) != pl.String]
    return records.with_columns(_text(role, schema[role]) for role in typed) if typed else records


def _dropping_other_users(frame: pl.DataFrame, people: People) -> tuple[pl.DataFrame, list[str]]:
    """Apply --user. Also returns the names of the users whose visits were dropped."""
    if people.chosen is None:
        return frame, []
    is_kept = frame["drop"].is_null()
    names = frame["named"].filter(is_kept).unique()
    others = [name for name in names if not people.is_chosen(name)]
    rows = (is_kept & frame["named"].is_in(others)).arg_true()
    return _dropping(frame, rows, Drop.OTHER_USER), others


def _times(records: pl.DataFrame, written: pl.Series, context: Context) -> pl.DataFrame:
    times = parse_times(written, context.date_order, VISIT_YEARS)
    ticks = pl.col("clock").to_physical()
    if (least := times["clock"].to_physical().min()) is not None and least < _DAY:  # type: ignore[operator]
        # A Unix time of zero means that the time is unknown, in whatever zone it was printed.
        is_zero = (ticks < _DAY) & (ticks % _QUARTER_HOUR == 0)
        times = times.with_columns(pl.when(~is_zero).then("clock"))
    if "zone" in records and times["offset"].has_nulls():
        times = times.with_columns(
            times["offset"].fill_null(zone_offsets(times["clock"], records["zone"]))
        )
    return times


def _may_count_from_2001(written: pl.Series, earliest: datetime | None) -> bool:
    if earliest is None or earliest.timestamp() >= APPLE_EPOCH:
        return False
    return written.dtype.is_numeric() or (written.dtype == pl.String and is_number(written).any())


def _keyed(frame: pl.DataFrame, *tests: pl.Expr) -> pl.DataFrame:
    """Return the row, the UTC time and a hash of the user and host for each undropped record."""
    at = pl.col("clock").to_physical() - pl.col("offset").fill_null(0).cast(pl.Int64) * 10**6
    key = pl.col("named").hash(1) ^ pl.col("host").hash(2)  # Hashing a struct would copy both.
    visits = frame.lazy().with_row_index("row").filter(pl.col("drop").is_null(), *tests)
    return visits.select("row", at=at, key=key).collect()


def _dropping(frame: pl.DataFrame, rows: pl.Series, reason: Drop) -> pl.DataFrame:
    is_dropped = pl.repeat(False, frame.height, eager=True).scatter(rows, True)
    return frame.with_columns(drop=pl.when(is_dropped).then(reason.literal).otherwise("drop"))


def _text(role: str, dtype: pl.DataType) -> pl.Expr:
    cells = pl.col(role)
    if isinstance(dtype, pl.List):
        return cells.cast(pl.List(pl.String)).list.join(";")
    if dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


def _names(records: pl.DataFrame, owner: str) -> pl.Series | pl.Expr:
    """Return each record's user, or else its client's address, or else the source's owner."""
    if "user" not in records:
        return _labels(records["client"], _PORT) if "client" in records else pl.lit(owner)
    if "client" in records and records["user"].has_nulls():
        return records["user"].fill_null(_labels(records["client"], _PORT))
    return records["user"]


def _labels(labels: pl.Series, needless: str = _DECIMALS, unset: list[str] = NOBODY) -> pl.Series:
    """Tidy names, and turn placeholders into null. Each distinct name is tidied only once."""
    distinct = _distinct(labels).drop_nulls()
    if not (distinct.str.contains(_MAYBE_UNTIDY) | distinct.is_in(unset)).any():
        return labels
    tidy = distinct.str.strip_chars().str.normalize().str.replace(needless, "${1}${2}")
    tidy = tidy.set(tidy.is_in(unset), None)
    changed = tidy.ne_missing(distinct)
    return (
        labels.replace(distinct.filter(changed), tidy.filter(changed)) if changed.any() else labels
    )


def _distinct(labels: pl.Series) -> pl.Series:
    """Return the distinct labels. Unless asked for order, Polars allocates room for every row."""
    return labels.unique(maintain_order=True)


def _hosts(records: pl.DataFrame) -> pl.DataFrame:
    """Take each host from the URL if it has one, since a host column may hold only the domain."""
    url, host = pl.col("url"), pl.col("host")
    if "url" in records and "host" in records:
        is_whole = url.str.contains(addresses.STARTS_WITH_HOST)
        is_whole &= ~url.str.contains(addresses.NAMES_A_FILE)
        is_whole |= url.str.contains(r"^[\w+-]+://")
        address = pl.when(is_whole | host.is_null()).then(url).otherwise(host)
    else:
        address = pl.col(next(role for role in ("url", "host", "path") if role in records))
    return addresses.hosts(records.select(address).to_series())


def _drop(records: pl.DataFrame) -> pl.Expr:
    """Return the first reason that applies to drop each record, or null to keep it."""
    reasons = [pl.col("drop"), pl.when(pl.col("clock").is_null()).then(Drop.UNREADABLE.literal)]
    if "status" in records:
        # Squid writes its own code first, as in TCP_DENIED/407.
        reasons.append(
            pl.when(pl.col("status").str.ends_with("407")).then(Drop.PROXY_CHALLENGE.literal)
        )
    if "transition" in records:
        subframe = pl.col("transition").str.contains("(?i)subframe")
        reasons.append(pl.when(subframe).then(Drop.SUBFRAME.literal))
    if "event" in records:
        is_retold = pl.col("event").is_in(_SECOND_ACCOUNTS) & pl.col("host").is_not_null()
        reasons.append(pl.when(is_retold).then(Drop.OTHER_EVENT.literal))
    if "lookup" in records:
        reasons.append(pl.when(lookups.is_no_site(records)).then(Drop.NOT_WEB.literal))
    no_user = pl.when(pl.col("named").is_null()).then(Drop.NO_USER.literal)
    return pl.coalesce(*reasons, "fault", no_user).cast(REASONS)


def _visits(kept: pl.DataFrame, context: Context) -> pl.DataFrame:
    utc = (kept["clock"].cast(pl.Int64) - kept["offset"].cast(pl.Int64) * 10**6).cast(SCHEMA["utc"])
    time = wall_clock(utc, context.timezone)
    columns = {
        "user": kept["named"],
        "time": time.fill_null(kept["clock"]) if time.has_nulls() else time,
        "utc": utc,
    }
    rest = {name: _optional(kept, name) for name in context.columns if name not in columns}
    return pl.DataFrame(columns | rest)


def _optional(kept: pl.DataFrame, name: str) -> pl.Series:
    """Make one of the text columns of visits. It is null if the source has nothing for it."""
    if name == "path":
        paths = [addresses.paths(kept[role]) for role in ("path", "url") if role in kept]
        if paths:
            return reduce(pl.Series.fill_null, paths)
    if name not in kept:
        return pl.repeat(None, kept.height, dtype=pl.String, eager=True)
    if name == "title":
        return _titles(kept[name])
    return _labels(kept[name].cast(pl.String), _PORT) if name in ORIGINS else kept[name]


def _titles(titles: pl.Series) -> pl.Series:
    titles = titles.str.strip_chars().replace("", None)
    # Unicode normalisation is slow, and changes nothing in ASCII.
    rows = (titles.str.len_bytes() != titles.str.len_chars()).arg_true()
    return titles.scatter(rows, titles.gather(rows).str.normalize()) if len(rows) else titles


def _facts(kept: pl.DataFrame) -> Counter[str]:
    """Count the visits that each of the summary's notes applies to."""
    clock, offset = pl.col("clock"), pl.col("offset")
    tests = {
        "zoned": offset.is_not_null(),
        "pathed": pl.col("host").str.starts_with("/"),
        "timed": offset.is_not_null(),
    }
    if kept["offset"].has_nulls():
        tests["timed"] |= clock.cast(pl.Int64) % _DAY != 0
    if "zone" in kept:
        tests["unzoned"] = offset.is_null() & ~pl.col("zone").is_in(UNSET)
    if "misaligned" in kept:
        tests["misaligned"] = pl.col("misaligned")
    facts = Counter(kept.select(**{k: test.sum() for k, test in tests.items()}).row(0, named=True))
    if "client" in kept:
        facts["addressed"] = kept["user"].null_count() if "user" in kept else kept.height
    elif "user" not in kept:
        facts["owned"] = kept.height
    return facts


def _first_unreadable(frame: pl.DataFrame, written: pl.Series) -> tuple[int, str]:
    place: int = (frame["drop"] == Drop.UNREADABLE.value).arg_true()[0]
    # Python has no date for a year past 9999.
    value = (written.to_physical() if written.dtype.is_temporal() else written)[place]
    if frame["clock"][place] is not None or value is None:
        return place, "cells missing or out of place"
    return place, f"{str(value)[:40]!r} is not a date and time"
