"""Read an ad's bid and budgets. Amounts are kept as decimal text, so that billing is exact."""

import re
from decimal import Decimal
from itertools import chain

import polars as pl

from nearveil.catalog.numbers import parse_numbers
from nearveil.catalog.terms.columns import (
    candidates,
    key_of,
    meanings_of,
    refuse_any,
    spellings,
    unit_of,
    vocabulary,
)
from nearveil.core.currencies import SYMBOLS
from nearveil.tables import Table
from nearveil.tables.table import by_distinct

_SUM = "|amount|price"
MONEY_NAMES = {
    "bid": spellings("bid|max bid", _SUM),
    "cpc": spellings("cpc|max cpc|cpc bid|cost per click|default max cpc", _SUM),
    "cpm": spellings("cpm|max cpm|cpm bid|target cpm|cost per mille|cost per thousand", _SUM),
    "budget": spellings(
        "budget|total budget|lifetime budget|campaign budget|campaign total budget"
        "|campaign lifetime budget|campaign spend limit",
        "|amount",
    ),
    "daily_budget": spellings(
        "daily budget|campaign daily budget|budget per day|budget daily", "|amount"
    ),
    "ad_set_budget": spellings("ad set lifetime budget|ad set budget", "|amount"),
    "ad_set_daily_budget": spellings("ad set daily budget", "|amount"),
    "spent": spellings("spent|spend|amount spent|total spent|total spend|budget spent"),
    "spent_today": spellings("spent today|spend today|daily spent|daily spend"),
}
PRICES = "bid", "cpc", "cpm"
CAMPAIGN_BUDGETS = "budget", "daily_budget"
AD_SET_BUDGETS = "ad_set_budget", "ad_set_daily_budget"

_BID_TYPES = spellings("bid type|billing event|billing type|pricing model|cost type")
_STRATEGIES = spellings("bid strategy type|bidding strategy type")
_BUDGET_TYPES = {
    CAMPAIGN_BUDGETS: spellings("budget type|campaign budget type|budget period"),
    AD_SET_BUDGETS: spellings("ad set budget type|budget type|budget period"),
}
_CURRENCIES = spellings("bid currency|currency code|currency")
QUALIFIER_NAMES = *_BID_TYPES, *_STRATEGIES, *chain(*_BUDGET_TYPES.values()), *_CURRENCIES
"""The columns that say how to read the amounts."""

_BILLING = vocabulary(
    cpc="cpc|ppc|ecpc|manual cpc|enhanced cpc|max cpc|click|clicks|link clicks|per click"
    "|cost per click|maximize clicks",
    cpm="cpm|vcpm|manual cpm|target cpm|viewable cpm|max cpm|impression|impressions"
    "|cost per mille|cost per thousand",
)
_PERIODS = vocabulary(
    daily_budget="daily|day|per day", budget="total|lifetime|campaign total|custom period"
)
_DECIMAL_PLACES = {"MICROS": 6, "CENTS": 2}
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|\b\p{L}{3}\b|[A-Z]{3}|(?i:eur|usd|gbp|kr\.?|zł))"
_AMOUNT = r"[.,]?\d[\d.,'\s]*?(?:[eE][-+]?\d+)?"
_MONEY = rf"^(?<before>{_CURRENCY})?\s*(?<amount>{_AMOUNT})\s*(?<after>{_CURRENCY})?$"
_LARGEST = 1e15  # up to here, a float keeps every digit that was written


def split_money(cells: pl.Series) -> pl.DataFrame:
    """Split each cell into an `amount` as text and a `currency`. A missing part is null."""
    currency = pl.coalesce("before", "after").str.to_uppercase().replace(SYMBOLS)

    def split(own: pl.Series) -> pl.DataFrame:
        return own.str.extract_groups(_MONEY).struct.unnest().select("amount", currency=currency)

    return by_distinct(cells, split)


def are_amounts(cells: pl.Series) -> bool:
    return 2 * split_money(cells)["amount"].count() >= cells.count()


def mixed_currencies(currencies: pl.Series) -> str | None:
    """Return a phrase for a message if there are several currencies, or else None."""
    distinct = currencies.drop_nulls().unique().sort()
    return (
        f"mixes currencies, such as {distinct[0]} and {distinct[1]}" if distinct[1:].len() else None
    )


def currencies_of(cells: pl.Series) -> pl.Series:
    """Return the currency that each filled cell names, or else the one in the column's name."""
    unit = SYMBOLS.get(unit := unit_of(cells.name), unit)
    named = pl.lit(unit if re.fullmatch("[A-Z]{3}", unit) else None, pl.String)
    own = pl.when(pl.col("amount").is_not_null()).then(pl.coalesce("currency", named))
    return split_money(cells).select(own).to_series()


def zero_bids(cells: pl.Series) -> pl.Series:
    """Keep only the zeros of a column of bids that is otherwise unusable.

    They need no currency.
    """
    is_zero = split_money(cells)["amount"].str.contains("^[0.,]+$")
    return pl.select(pl.when(is_zero).then(pl.lit("0")).alias(cells.name)).to_series()


def read_money(sources: dict[str, pl.Series], records: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the amounts of these terms, with "bid_type" and "currency" where they are known."""
    terms = _amounts(sources) if sources else {}
    if sources:
        terms["currency"] = pl.select(pl.coalesce(map(currencies_of, sources.values()))).to_series()
        # A shop's column of currencies may be that of its prices, so a mixture means nothing.
        for cells in candidates(records, _CURRENCIES):
            if not terms["currency"].count() and not mixed_currencies(cells):
                terms["currency"] = cells.str.to_uppercase().replace(SYMBOLS)
    terms["bid_type"] = _bid_types(terms, records)
    if names := [sources[role].name for role in chain(*_BUDGET_TYPES) if role in sources]:
        terms |= _budgets(terms, names, records)
    return {role: cells for role, cells in terms.items() if cells.count()}


def amount(role: str) -> pl.Expr:
    """Return a term as a float. Use it for comparisons only, never for billing."""
    return pl.col(role).cast(pl.Float64)


def with_blanks(terms: pl.DataFrame, roles: tuple[str, ...]) -> pl.DataFrame:
    """Add a blank column for each of these terms that the frame lacks."""
    return terms.with_columns(pl.lit(None, pl.String).alias(r) for r in roles if r not in terms)


def _amounts(sources: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Parse all the columns together, so a bid of 0,40 shows how to read a budget of 1.000."""
    text = pl.DataFrame({one.name: split_money(one)["amount"] for one in sources.values()})
    for role, cells in sources.items():
        noun = "a bid" if role in PRICES else "an amount of money"
        advice = "write an amount such as 0.40, or leave the cell blank"
        refuse_any(cells, text[cells.name].is_null(), f"is not {noun}; {advice}")
    numbers, amounts = parse_numbers(Table(text, "the catalogue"), text), {}
    for role, cells in sources.items():
        own, places = numbers[cells.name], _DECIMAL_PLACES.get(unit_of(cells.name), 0)
        refuse_any(cells, own >= _LARGEST, "is too large; write an amount such as 0.40")
        distinct = own.drop_nulls().unique()
        # Digits past the 15th are a float's noise: a script that adds 0.1 to 0.7 writes 0.7999...
        exact = [f"{Decimal(f'{one:.15g}').scaleb(-places).normalize():f}" for one in distinct]
        amounts[role] = own.replace_strict(distinct, exact, default=None, return_dtype=pl.String)
    return amounts


def _bid_types(terms: dict[str, pl.Series], records: pl.DataFrame) -> pl.Series:
    """Return each row's stated type of bid, or else "cpc" or "cpm" by which column is filled."""
    stated = []
    for cells in candidates(records, _BID_TYPES):
        stated.append(meanings_of(cells, _BILLING))
        refuse_any(cells, stated[-1].is_null(), "is not a type of bid; write cpc or cpm")
    # Google has many strategies, and only some of them say how an ad is billed.
    stated += [meanings_of(cells, _BILLING) for cells in candidates(records, _STRATEGIES)]
    prices = with_blanks(pl.DataFrame(height=records.height).with_columns(**terms), PRICES)
    shown = (
        pl.when(pl.col("bid").is_not_null())
        .then(None)
        .when((amount("cpm") > 0) & (amount("cpc").fill_null(0) == 0))
        .then(pl.lit("cpm"))
        .when(pl.col("cpc").is_not_null())
        .then(pl.lit("cpc"))
        .when(pl.col("cpm").is_not_null())
        .then(pl.lit("cpm"))
    )
    return prices.select(pl.coalesce(*stated, shown)).to_series()


def _budgets(
    terms: dict[str, pl.Series], names: list[str], records: pl.DataFrame
) -> dict[str, pl.Series]:
    """Sort budgets into total and daily ones by a "budget type" column, and drop Meta's zeros."""
    roles = (*CAMPAIGN_BUDGETS, *AD_SET_BUDGETS)
    frame = with_blanks(pl.DataFrame(terms), roles).select(roles)
    for (total, daily), types in _BUDGET_TYPES.items():
        if (cells := next(candidates(records, types), None)) is not None:
            periods = meanings_of(cells, _PERIODS)
            is_unread = periods.is_null() & frame[total].is_not_null()
            refuse_any(cells, is_unread, "is not a type of budget; write daily or total")
            is_daily = (periods == "daily_budget").fill_null(False)
            frame = frame.with_columns(
                pl.when(~is_daily).then(total), pl.coalesce(daily, pl.when(is_daily).then(total))
            )
    if re.search("lifetime|adset", " ".join(map(key_of, names))):
        # Meta writes 0 for the budgets that are not in use.
        has_one = pl.max_horizontal(map(amount, roles)) > 0
        frame = frame.select(pl.when((amount(r) > 0) | ~has_one).then(r) for r in roles)
    return frame.to_dict()
