"""The terms on which an ad runs: its advertiser, its bid, and when it starts and ends.

Any catalogue may have a column called `start` or `bid`, so a column is taken only if most of its
cells read as that term. Then a cell that does not is an error, since it would run an ad wrongly.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.numbers import parse_numbers
from nearveil.core.currencies import SYMBOLS
from nearveil.errors import InputError
from nearveil.tables import Table, name_key
from nearveil.tables.times import DateOrder, find_date_order, is_number, parse_times, written_parts


def _spellings(stems: str, endings: str) -> list[str]:
    return [
        f"{stem} {ending}".strip() for ending in endings.split("|") for stem in stems.split("|")
    ]


_WHEN = "date|at|on|time|datetime|date time|"
_NAMES = {
    "advertiser": [
        name
        for stem in ("advertiser", "sponsor", "merchant", "seller", "vendor")
        for name in _spellings(stem, "|name|id")
    ],
    "bid": _spellings(
        "bid|max bid|cpc|max cpc|cpc bid|cost per click|cpm|max cpm", "|amount|price"
    ),
    "start": _spellings("start|starts|begin|begins|campaign start|valid from|active from", _WHEN),
    "end": _spellings(
        "end|ends|expiration|expiry|expires|campaign end|valid until|valid to|active until", _WHEN
    ),
}
_USES = {
    "advertiser": "the advertiser",
    "bid": "the bid",
    "start": "the start date",
    "end": "the end date",
}
_BLANKS = ["", "-", "--", "n/a", "na", "nan", "nat", "null", "none", "never", "ongoing"]
_UNIT = re.compile(r"\s*(?:\(.*\)|\[.*\]|[\s_](?:usd|eur|gbp|utc))\s*$", re.IGNORECASE)
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|\b\p{L}{3}\b|[A-Z]{3}|(?i:eur|usd|gbp|kr\.?|zł))"
_AMOUNT = r"[.,]?\d[\d.,'\s]*?(?:[eE][-+]?\d+)?"
_MONEY = rf"^(?<before>{_CURRENCY})?\s*(?<amount>{_AMOUNT})\s*(?<after>{_CURRENCY})?$"
_BID_DIGITS = 3
_NAMES_A_DATE = re.compile(r"date|expir|valid", re.IGNORECASE)
YEARS = range(1, 10_000)  # Databases write "always" as 0001-01-01 to 9999-12-31.
_SAMPLE_CELLS = 200
_DAY = 86_400


def term_cells(fields: Fields) -> list[pl.Series]:
    """The fields whose names are those of terms, as columns of text."""
    keys = {name_key(name) for names in _NAMES.values() for name in names}
    columns = (fields.column(name) for name in fields.names if _key(name) in keys)
    return [_as_text(column) for column in columns if not column.dtype.is_nested()]


def date_fields(fields: Fields) -> list[str]:
    """The fields that say when ads start and end."""
    columns = pl.DataFrame(term_cells(fields))
    dated = (cells for role in ("start", "end") for cells in _candidates(columns, _NAMES[role]))
    return [cells.name for cells in dated if are_dates(cells)]


def _as_text(column: pl.Series) -> pl.Series:
    cells = column.cast(pl.String).str.strip_chars()
    # Whole numbers become floats when some are missing.
    return cells.str.strip_suffix(".0") if column.dtype.is_float() else cells


def read_terms(records: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """A String column for each term that the records have, and notes that say which were taken.

    A bid is a decimal number. `start` is the first second in which an ad runs and `end` the first
    in which it does not, both counted from 1970. A blank cell is null.
    """
    terms: dict[str, pl.Series] = {}
    sources, notes = _find(records)
    if "advertiser" in sources:
        terms["advertiser"] = sources["advertiser"]
    if "bid" in sources:
        terms["bid"] = _bids(sources["bid"])
    terms |= _dates({role: sources[role] for role in ("start", "end") if role in sources})
    if sources:
        taken = ", ".join(f"{cells.name!r} as {_USES[role]}" for role, cells in sources.items())
        notes.insert(0, f"ads take {taken}")
    return pl.DataFrame(terms), notes


def check_new_terms(old: pl.DataFrame, new: pl.DataFrame) -> None:
    """Refuse new records whose terms would be ignored, or be read unlike the old ones'."""
    found, _ = _find(new)
    for role, known in _find(old)[0].items():
        cells = found.get(role, next(_candidates(new, _NAMES[role]), None))
        if cells is not None and (lack := _lack(role, cells) or _lack(role, known.append(cells))):
            raise InputError(
                f"the new items' column {cells.name!r} cannot be used: {lack}; mend it"
            )


def overriding(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A patch's columns, without those that yield to one of the old, as vendor does to seller."""
    found, yielding = _find(old)[0], set()
    for role, cells in found.items():
        keys = [*dict.fromkeys(map(name_key, _NAMES[role]))]
        yielding.update(keys[keys.index(_key(cells.name)) + 1 :])
    return pl.DataFrame([cells for cells in new if _key(cells.name) not in yielding])


def _key(name: str) -> str:
    return name_key(_UNIT.sub("", name))


def _find(records: pl.DataFrame) -> tuple[dict[str, pl.Series], list[str]]:
    sources, notes = {}, []
    for role, names in _NAMES.items():
        for cells in _candidates(records, names):
            if lack := _lack(role, cells):
                notes.append(f"ads ignore the column {cells.name!r}, since {lack}")
            else:
                sources[role] = cells
                break
    return sources, notes


def _candidates(records: pl.DataFrame, names: Sequence[str]) -> Iterator[pl.Series]:
    """The columns that answer to these names and hold something, as trimmed text."""
    plain = {_UNIT.sub("", one.name): one for one in records if not one.dtype.is_nested()}
    headers = Table(pl.DataFrame(schema=list(plain)), "the catalogue")
    for name in dict.fromkeys(filter(None, (headers.find([name]) for name in names))):
        cells = _as_text(plain[name])
        cells = cells.set(cells.str.to_lowercase().is_in(_BLANKS).fill_null(False), None)
        if cells.count():
            yield cells


def _lack(role: str, cells: pl.Series) -> str | None:
    """Why a column cannot be this term, or None if it can."""
    if role in ("start", "end") and not are_dates(cells):
        return "it does not hold dates"
    if role == "bid":
        money = split_money(cells)
        if 2 * money["amount"].count() < cells.count():
            return "it does not hold amounts of money"
        if len(currencies := money["currency"].drop_nulls().unique().sort()) > 1:
            return f"it mixes currencies, such as {currencies[0]} and {currencies[1]}"
    return None


def split_money(cells: pl.Series) -> pl.DataFrame:
    """Each cell's `amount` as text, and its `currency`. Either is null where there is none."""
    parts = cells.str.extract_groups(_MONEY).struct.unnest()
    currency = pl.coalesce("before", "after").str.to_uppercase().replace(SYMBOLS)
    return parts.select("amount", currency=currency)


def _bids(cells: pl.Series) -> pl.Series:
    amounts = split_money(cells)["amount"]
    _refuse_any(
        cells,
        amounts.is_null(),
        "is not a bid; write an amount such as 0.40, or leave the cell blank",
    )
    text = amounts.to_frame(cells.name)
    bids = parse_numbers(Table(text, "the catalogue"), text).to_series()
    _refuse_any(cells, bids.is_infinite(), "is too large to be a bid; write an amount such as 0.40")
    # The manifest lists each distinct bid, and finer steps would change no ranking.
    return bids.round_sig_figs(_BID_DIGITS).cast(pl.String)


def _refuse_any(cells: pl.Series, is_wrong: pl.Series, cause: str) -> None:
    for cell in cells.filter(is_wrong).drop_nulls().head(1):
        raise InputError(f"the catalogue's column {cells.name!r}: {cell!r:.60} {cause}")


def are_dates(cells: pl.Series) -> bool:
    """Whether at least half of a column's filled cells are dates, with the day or month first."""
    sample = cells.drop_nulls().head(_SAMPLE_CELLS)
    unread = sample.filter(_times(sample, lambda: "dmy")["clock"].is_null())
    if len(unread):
        unread = unread.filter(_times(unread, lambda: "mdy")["clock"].is_null())
    return 2 * len(unread) <= len(sample)


def _times(cells: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    if not _NAMES_A_DATE.search(cells.name):  # A bare `start` may count anything.
        cells = cells.set(is_number(cells).fill_null(False), None)
    return parse_times(cells, date_order, YEARS)


def _dates(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Seconds since 1970, as text. Either column may show where the day stands in both."""

    @cache
    def date_order() -> DateOrder:
        names = " and ".join(repr(cells.name) for cells in columns.values())
        source = f"the catalogue (under {names})"
        return find_date_order(source, columns.values(), "write every date as 2027-12-31")

    return {role: _seconds(cells, date_order, role == "end") for role, cells in columns.items()}


def _seconds(cells: pl.Series, date_order: Callable[[], DateOrder], is_end: bool) -> pl.Series:
    """A time with no zone is in UTC, and an end with no time of day includes its day."""
    clock, offset = _times(cells, date_order)
    _refuse_any(
        cells,
        clock.is_null(),
        "is not a date; write it as 2027-12-31 or 2027-12-31T18:00+01:00, "
        "or leave the cell blank for no limit",
    )
    seconds = clock.dt.epoch("s") - offset.fill_null(0)
    if is_end:
        _refuse_short_years(cells.filter(clock.dt.year() < 2000))
        is_midnight = offset.is_null() & (clock == clock.dt.truncate("1d"))
        seconds += _DAY * _are_whole_days(cells, is_midnight).cast(pl.Int64)
    return seconds.cast(pl.String)


def _refuse_short_years(old_ends: pl.Series) -> None:
    """An end of 31/12/99 reads as 1999 but may mean 2099, and the ad would then never run."""
    if len(old_ends):
        _refuse_any(
            old_ends,
            written_parts(old_ends)["year"].str.len_bytes() <= 2,
            "has an ambiguous century; write the year in four digits, "
            "or leave the cell blank for no limit",
        )


def _are_whole_days(cells: pl.Series, is_midnight: pl.Series) -> pl.Series:
    # Spreadsheets and data frames add a midnight to every plain date.
    if is_midnight.all() or not is_midnight.any():
        return is_midnight
    return is_midnight & written_parts(cells)["hour"].is_null()
