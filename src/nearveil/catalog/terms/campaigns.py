"""Work out from all the ads' terms their budgets, which may run, and what each is worth.

Competitors can read the manifest. So it shows only whether an ad may run, and roughly how its worth
compares with the median ad's. It never shows an amount.
"""

import hashlib
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.catalog.deals import USUAL_CLICK_RATE
from nearveil.catalog.terms.money import (
    AD_SET_BUDGETS,
    CAMPAIGN_BUDGETS,
    MONEY_NAMES,
    PRICES,
    amount,
    mixed_currencies,
    with_blanks,
)
from nearveil.catalog.terms.switches import CAMPAIGN_STATUS, OVERSOLD, QUANTITY, STOCK, SWITCH
from nearveil.errors import InputError

_SHARED = {
    "budget": "budgets",
    "daily_budget": "daily budgets",
    "ad_set_budget": "budgets",
    "ad_set_daily_budget": "daily budgets",
    CAMPAIGN_STATUS: "statuses",
}
"""The terms that hold for a whole campaign or ad set."""
_CAMPAIGN, _AD_SET = ("campaign",), ("campaign", "ad_set")
_ROLES = (
    *("advertiser", "payer", *_AD_SET, "start", "end", "bid_type", "currency"),
    *(*MONEY_NAMES, CAMPAIGN_STATUS, STOCK, QUANTITY, OVERSOLD),
)
_STEPS_A_DOUBLING = 3
_MOST_DOUBLINGS = 7
_CODE_DIGITS = 12
_REASONS = {
    "paused": "paused or not published",
    "unknown": "of unknown status",
    "sold_out": "out of stock",
    "no_bid": "with a bid of zero",
    "spent": "with no budget left",
}

_PAYER = pl.coalesce("payer", "advertiser")
_HAS_SET_BUDGET = pl.coalesce(AD_SET_BUDGETS).is_not_null()
_IS_CPM = pl.col("bid_type").eq_missing("cpm")
_BID = pl.coalesce("bid", pl.when(_IS_CPM).then("cpm").otherwise("cpc"))


def shared(
    terms: pl.DataFrame,
    before: pl.DataFrame | None = None,
    origins: NDArray[np.int64] | None = None,
) -> pl.DataFrame:
    """Copy each campaign's budgets to all its rows, so that deleting one row loses nothing.

    In an update, `origins` gives each row's number in `before`, or -1 for a new row. A figure that
    the update changed on one row replaces the campaign's. An ad that moves to another campaign
    takes that campaign's figures.
    """
    now = with_blanks(terms, _ROLES)
    _check_prices(now)
    was, is_old = now, pl.repeat(False, now.height, eager=True)
    if before is not None and origins is not None:
        was, is_old = with_blanks(before, _ROLES)[origins.clip(0)], pl.Series(origins >= 0)
    for role in (role for role in _SHARED if role in terms):
        levels = _AD_SET if role in AD_SET_BUDGETS else _CAMPAIGN
        names = _names(now, levels)
        has_moved = is_old & names.ne_missing(_names(was, levels))
        has_changed = is_old & now[role].ne_missing(was[role])
        rank = pl.when(has_changed).then(2).when(has_moved).then(0).otherwise(1)
        rows = now.select(shown=pl.coalesce(levels[::-1]), name=names, value=role, rank=rank)
        stated = rows.drop_nulls().filter(pl.col("rank") == pl.col("rank").max().over("name"))
        stated = stated.unique(["name", "value"], maintain_order=True)
        if len(clash := stated.filter(pl.col("name").is_duplicated()).sort("name")):
            group = "ad set" if levels == _AD_SET and "ad_set" in terms else "campaign"
            raise InputError(
                f"the {group} {clash['shown'][0]!r:.60} has two {_SHARED[role]}, "
                f"{clash['value'][0]} and {clash['value'][1]}; give the same on each of its rows, "
                "or give it on one row and leave the others blank"
            )
        spread = names.replace_strict(stated["name"], stated["value"], default=now[role])
        terms = terms.with_columns(spread.alias(role))
    _check_levels(terms)
    return terms


def without_prices(old: pl.DataFrame, patch: pl.DataFrame) -> pl.DataFrame:
    """Clear the old bids of each ad to which a patch gives a bid, under whatever column name."""
    keeps = with_blanks(patch, PRICES).select(pl.coalesce(PRICES).is_null()).to_series()
    return old.with_columns(pl.when(keeps).then(role) for role in PRICES if role in old)


def billing(terms: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Return the fields of each ad's `Deal` that come from its terms. Amounts are still text."""
    terms = _by_holder(terms)
    # As for halting, `spent` is today's where there is no total budget.
    today = pl.coalesce("spent_today", pl.when(pl.col("budget").is_null()).then("spent"))
    return terms.select(
        "campaign",
        "budget",
        "daily_budget",
        spent=pl.when(pl.col("budget").is_not_null()).then("spent").cast(pl.String),
        spent_today=pl.when(pl.col("daily_budget").is_not_null()).then(today).cast(pl.String),
        halted=_halts(terms).is_not_null(),
        advertiser=_PAYER,
        campaign_code=_codes(terms, ids),
        bid_type=pl.col("bid_type").fill_null("cpc"),
        bid=_BID,
        currency=pl.col("currency").max(),
    )


def public_terms(terms: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Return what the manifest says about each ad."""
    terms = _by_holder(terms)
    runs = _halts(terms).is_null()
    revenue = _BID.cast(pl.Float64) * pl.when(_IS_CPM).then(1e-3).otherwise(float(USUAL_CLICK_RATE))
    revenue = pl.when(runs).then(revenue)
    doublings = (revenue / revenue.median()).log(2).clip(-_MOST_DOUBLINGS, _MOST_DOUBLINGS)
    worth = 2 ** ((doublings * _STEPS_A_DOUBLING).round() / _STEPS_A_DOUBLING)
    return terms.select(
        "advertiser",
        "start",
        "end",
        campaign=_codes(terms, ids),
        worth=worth.round_sig_figs(2).cast(pl.String),
        bid_type=pl.when(revenue.is_not_null()).then(pl.col("bid_type").fill_null("cpc")),
        halted=pl.when(~runs).then(pl.lit("true")),
    )


def count_halted(terms: pl.DataFrame | None) -> dict[str, int]:
    """Count the ads that may not run, by the first reason that applies to each."""
    if terms is None:
        return {}
    counts = Counter(_halts(_by_holder(terms)).drop_nulls())
    return {words: counts[reason] for reason, words in _REASONS.items() if counts[reason]}


def _halts(terms: pl.DataFrame) -> pl.Series:
    """Return why each ad may not run, or null if it may. `terms` come from `_by_holder`."""
    counted = pl.when(pl.col(OVERSOLD).ne_missing("true")).then(QUANTITY)
    states = [pl.col(role) for role in terms.columns if role.startswith(SWITCH) and role != STOCK]
    states.append(pl.coalesce(STOCK, counted))

    is_spent = pl.any_horizontal(
        pl.col("spent").fill_null(0) >= pl.coalesce(amount("budget"), amount("daily_budget")),
        pl.col("spent_today").fill_null(0) >= amount("daily_budget"),
    )
    reason = pl.coalesce(
        *(pl.when(state != "on").then(state) for state in states),
        pl.when(_BID.cast(pl.Float64) == 0).then(pl.lit("no_bid")),
        pl.when(is_spent).then(pl.lit("spent")),
    )
    return terms.select(reason).to_series()


def _by_holder(terms: pl.DataFrame) -> pl.DataFrame:
    """Add each ad's "holder", which is its ad set if that has a budget, or else its campaign.

    The budgets and the amounts spent become those of the holder.
    """
    terms = with_blanks(terms, _ROLES)
    holder = pl.when(_HAS_SET_BUDGET).then(_names(terms, _AD_SET))
    terms = terms.with_columns(holder=holder.otherwise(_names(terms, _CAMPAIGN)))

    def lesser(campaigns: str, ad_sets: str) -> pl.Expr:
        is_less = amount(campaigns) < amount(ad_sets)
        return pl.when(is_less).then(campaigns).otherwise(pl.coalesce(ad_sets, campaigns))

    def spent(role: str) -> pl.Expr:
        """Take a figure that all a holder's rows repeat as its total, and sum differing ones."""
        own, name = amount(role), pl.col("holder")
        total = pl.when(own.min() == own.max()).then(own.max()).otherwise(own.sum().round(6))
        whole = pl.when(name.is_null() | (own.count().over(name) == 0)).then(own)
        return whole.otherwise(total.over(name)) if terms[role].count() else own

    budgets = map(lesser, CAMPAIGN_BUDGETS, AD_SET_BUDGETS)
    return terms.with_columns(*budgets, spent("spent"), spent("spent_today"))


def _names(terms: pl.DataFrame, levels: tuple[str, ...]) -> pl.Series:
    """Return a key for each ad's group.

    It includes the advertiser, and ignores case and spacing.
    """
    if not any(terms[level].count() for level in levels):
        return terms["campaign"]
    parts = (
        one.fill_null("").str.to_lowercase().str.replace_all(r"\s+", " ")
        for one in (_PAYER, *map(pl.col, levels))
    )
    name = pl.concat_str(parts, separator="\n")
    return terms.select(pl.when(pl.coalesce(levels).is_not_null()).then(name)).to_series()


def _codes(terms: pl.DataFrame, ids: pl.Series) -> pl.Series:
    """Return each ad's campaign code. It hashes only names, so totals survive a rebuild."""
    has_budget = pl.coalesce("budget", "daily_budget").is_not_null()
    alone = pl.when(has_budget).then(pl.lit("\n\n") + pl.lit(ids).cast(pl.String))
    names = terms.select(pl.coalesce("holder", alone)).to_series()
    distinct = names.drop_nulls().unique()
    codes = [hashlib.sha256(name.encode()).hexdigest()[:_CODE_DIGITS] for name in distinct]
    return names.replace_strict(distinct, codes, default=None, return_dtype=pl.String)


def _check_prices(terms: pl.DataFrame) -> None:
    if mixture := mixed_currencies(terms["currency"]):
        raise InputError(f"the catalogue {mixture}, in its bids and budgets; convert them to one")
    for kind in terms.filter(_BID.is_null(), pl.coalesce(PRICES).is_not_null())["bid_type"].head(1):
        raise InputError(
            f"an ad's type of bid is {kind}, but it has only a bid of the other type; "
            f"give it a {kind}, or change its type"
        )


def _check_levels(terms: pl.DataFrame) -> None:
    """Refuse budgets on both a campaign and its ad sets. A ledger enforces only one level."""
    terms = with_blanks(terms, _ROLES)
    if not any(terms[role].count() for role in AD_SET_BUDGETS):
        return
    holders = _by_holder(terms)["holder"]
    rows = terms.with_columns(name=_names(terms, _CAMPAIGN), holder=holders).drop_nulls("name")
    is_split = pl.col("holder").n_unique().over("name") > 1
    for name in rows.filter(is_split, pl.coalesce(CAMPAIGN_BUDGETS).is_not_null())["campaign"][:1]:
        raise InputError(
            f"the campaign {name!r:.60} has a budget, and so do its ad sets; keep one or the other"
        )
