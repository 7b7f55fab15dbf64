"""Read a catalogue's columns as a frame of ad terms.

Any catalogue may have a column called `start` or `bid`, so a column is used only if most of its
cells fit that term. A cell that does not fit is then an error, since it would run an ad wrongly.
Films have a `budget` and tickets a `status`, so those are enforced only if the catalogue sells ads.
"""

from collections.abc import Callable

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.terms import money, switches
from nearveil.catalog.terms.columns import as_text, candidates, key_of, spellings
from nearveil.catalog.terms.dates import DATE_NAMES, are_dates, read_dates
from nearveil.catalog.terms.money import MONEY_NAMES, PRICES
from nearveil.errors import InputError

GROUP_NAMES = {
    "campaign": spellings("campaign", "|name|id"),
    "ad_set": spellings("ad set", "|name|id"),
}
_NAMES = {
    "advertiser": [
        name
        for stem in ("advertiser", "sponsor", "merchant", "seller", "vendor")
        for name in spellings(stem, "|name|id")
    ],
    **GROUP_NAMES,
    **MONEY_NAMES,
    **DATE_NAMES,
}
_KEYS = {
    key_of(name)
    for names in (*_NAMES.values(), money.QUALIFIER_NAMES, switches.SWITCH_NAMES)
    for name in names
}
_USES = {
    "cpc": "the bid for a click",
    "cpm": "the bid for 1,000 impressions",
    "daily_budget": "the daily budget",
    "ad_set": "the ad set",
    "ad_set_budget": "the ad set's budget",
    "ad_set_daily_budget": "the ad set's daily budget",
    "spent": "what is spent",
    "spent_today": "what is spent today",
    "start": "the start date",
    "end": "the end date",
}
_NO_COLUMNS = pl.DataFrame()


def term_cells(fields: Fields) -> list[pl.Series]:
    """Return the fields that are named like terms, as columns of text."""
    columns = (fields.column(name) for name in fields.names if key_of(name) in _KEYS)
    return [as_text(column) for column in columns if not column.dtype.is_nested()]


def date_fields(fields: Fields) -> list[str]:
    """Return the names of the fields that say when ads start and end."""
    columns = pl.DataFrame(term_cells(fields))
    dated = (cells for names in DATE_NAMES.values() for cells in candidates(columns, names))
    return [cells.name for cells in dated if are_dates(cells)]


def advertiser_fields(records: pl.DataFrame) -> list[str]:
    return [cells.name for cells in candidates(records, _NAMES["advertiser"])]


def sells_ads(records: pl.DataFrame) -> bool:
    return bool(_signs_of_ads(records))


def read_terms(
    records: pl.DataFrame,
    shows: Callable[[str], bool] = bool,
    earlier: pl.DataFrame = _NO_COLUMNS,
) -> tuple[pl.DataFrame, list[str]]:
    """Return a text column for each term in the records, and notes on which columns were used.

    Amounts are decimal numbers. `start` is the first second in which an ad runs and `end` the first
    in which it does not, both counted from 1970. A blank cell is null.

    Args:
        records: The columns that may be terms, published or not.
        shows: Whether a column is published. A hidden advertiser is kept as the "payer".
        earlier: The same columns of the index that these records will join.
    """
    signs = _signs_of_ads(records) | _signs_of_ads(earlier)
    sources, notes = _find(records, bool(signs))
    terms = {role: one for role, one in sources.items() if role in ("advertiser", *GROUP_NAMES)}
    if "advertiser" in terms and not shows(terms["advertiser"].name):
        terms["payer"] = terms.pop("advertiser")
        shown = (one for one in candidates(records, _NAMES["advertiser"]) if shows(one.name))
        if (cells := next(shown, None)) is not None:
            terms["advertiser"] = cells
    terms |= read_dates({role: sources[role] for role in DATE_NAMES if role in sources})
    taken = [f"{one.name!r} as {_USES.get(role, f'the {role}')}" for role, one in sources.items()]
    if signs:
        terms |= read_prices(records, sources)
        known = {key_of(cells.name): cells for cells in switches.statuses(earlier)}
        for cells in switches.statuses(records):
            # An auction has bids too, and statuses of its own.
            if signs != {"bid"} or switches.are_statuses(known.get(key_of(cells.name), cells)):
                switches.check_statuses(cells)
                taken.append(f"{cells.name!r} as a status")
    terms |= switches.read_switches(records, earlier)
    if taken:
        notes.insert(0, f"ads take {', '.join(taken)}")
    return pl.DataFrame(terms), notes


def read_prices(
    records: pl.DataFrame, sources: dict[str, pl.Series] | None = None
) -> dict[str, pl.Series]:
    """Return the bids, budgets and other money terms of a catalogue that sells ads."""
    sources = _find(records, True)[0] if sources is None else sources
    amounts = {role: sources[role] for role in MONEY_NAMES if role in sources}
    named = [money.currencies_of(cells) for cells in amounts.values()]
    if named and (mixture := money.mixed_currencies(pl.concat(named))):
        names = " and ".join(repr(cells.name) for cells in amounts.values())
        raise InputError(f"the catalogue (under {names}) {mixture}; convert them to one")
    for role, names_of_role in MONEY_NAMES.items():
        for cells in candidates(records, names_of_role):
            if role not in amounts and money.are_amounts(cells):
                if role not in PRICES or not amounts.keys() <= {*PRICES}:
                    raise InputError(
                        f"the catalogue's column {cells.name!r} cannot be billed, since "
                        f"{_lack(role, cells)}; convert them to one"
                    )
                amounts[role] = money.zero_bids(cells)
    return money.read_money(amounts, records)


def check_new_terms(old: pl.DataFrame, new: pl.DataFrame) -> None:
    """Refuse new records whose terms would be ignored, or read differently from the old ones."""
    has_ads = sells_ads(old)
    found, _ = _find(new, has_ads)
    for role, known in _find(old, has_ads)[0].items():
        cells = found.get(role, next(candidates(new, _NAMES[role]), None))
        if cells is not None and (lack := _lack(role, cells) or _lack(role, known.append(cells))):
            raise InputError(
                f"the new items' column {cells.name!r} cannot be used: {lack}; correct it"
            )


def overriding(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Drop a patch's columns that rank below the index's, as `vendor` does below `seller`."""
    yielding, had = set[str](), {*map(key_of, old.columns)}
    for role, cells in _find(old, True)[0].items():
        keys = [*dict.fromkeys(map(key_of, _NAMES[role]))]
        later = keys[keys.index(key_of(cells.name)) + 1 :]
        yielding.update(had.intersection(later) if role in MONEY_NAMES else later)
    return pl.DataFrame([cells for cells in new if key_of(cells.name) not in yielding])


def _signs_of_ads(records: pl.DataFrame) -> set[str]:
    """Return the terms which show that a catalogue sells ads. A budget alone does not show it."""
    has_owner = any(True for _ in candidates(records, spellings("advertiser|campaign", "|name|id")))
    roles = (*PRICES, *money.AD_SET_BUDGETS, "daily_budget", *["budget"] * has_owner)
    return {
        role for role in roles if any(map(money.are_amounts, candidates(records, _NAMES[role])))
    }


def _find(records: pl.DataFrame, has_ads: bool) -> tuple[dict[str, pl.Series], list[str]]:
    """Return the column for each term, and a note for each column that was named but unusable."""
    sources, notes = {}, []
    for role, names in _NAMES.items():
        if role in MONEY_NAMES and role not in PRICES and not has_ads:
            continue
        for cells in candidates(records, names):
            if lack := _lack(role, cells):
                notes.append(f"ads ignore the column {cells.name!r}, since {lack}")
            else:
                sources[role] = cells
                break
    return sources, notes


def _lack(role: str, cells: pl.Series) -> str | None:
    """Return the reason why a column cannot be this term, or None if it can."""
    if role in DATE_NAMES and not are_dates(cells):
        return "it does not hold dates"
    if role in MONEY_NAMES:
        if not money.are_amounts(cells):
            return "it does not hold amounts of money"
        if mixture := money.mixed_currencies(money.split_money(cells)["currency"]):
            return f"it {mixture}"
    return None
