"""The columns that turn an ad off: its statuses, and whether its item is in stock.

An export may have several, such as a status for the ad and one for its campaign, and any of them
stops the ad. So each is a term of its own, and a patch of one leaves the others as they were.
"""

import polars as pl

from nearveil.catalog.terms.columns import (
    candidates,
    key_of,
    meanings_of,
    refuse_any,
    spellings,
    vocabulary,
)

SWITCH = "switch:"
"""The prefix of these terms' names. Each term holds "on", or the reason why the ad is off."""
CAMPAIGN_STATUS = SWITCH + "campaignstatus"
STOCK, QUANTITY, OVERSOLD = SWITCH + "stock", "quantity", "oversold"

_STATUSES = [
    "status",
    *spellings("ad|ad group|ad set|ad set run|campaign", "status|state|delivery"),
    *spellings("effective|configured|approval|delivery|serving|post|product", "status"),
]
_FLAGS = spellings("published|is published|active|is active|enabled|is enabled|visibility")
_PAUSES = spellings("pause|paused|is paused")
_ONLINE = spellings("product online")  # Magento writes 1 for enabled and 2 for disabled.
_STOCK = spellings("availability|stock status|in stock|is in stock|available|available for sale")
_QUANTITIES = spellings(
    "variant inventory qty|inventory quantity|stock quantity|stock|inventory|quantity|qty"
    "|quantity to sell on facebook"
)
_POLICIES = spellings(
    "variant inventory policy|inventory policy|continue selling when out of stock"
)
_TRACKERS = spellings("variant inventory tracker|inventory tracker")
SWITCH_NAMES = _STATUSES + _FLAGS + _PAUSES + _ONLINE + _STOCK + _QUANTITIES + _POLICIES + _TRACKERS

_YES, _NO = "true|yes|y|1|on", "false|no|n|0|off"
_IN_STOCK = (
    "in stock|available|available for order|limited availability|low stock|preorder|presale"
    "|backorder|on backorder|build to order|made to order|online only|in store only"
)
_SOLD_OUT = "out of stock|sold out|sold|mark as sold|discontinued|unavailable|not available|oos"
_STATUS_WORDS = vocabulary(
    on=f"{_YES}|{_IN_STOCK}|active|enabled|enable|live|running|serving|delivering|eligible|approved"
    "|approved limited|preapproved|learning|learning limited|limited|limited by budget|publish"
    "|published|visible",
    paused=f"{_NO}|-1|paused|pause|campaign paused|ad group paused|ad set paused|inactive|disabled"
    "|stopped|suspended|on hold|removed|campaign removed|ad group removed|deleted|archived|trash"
    "|draft|unpublished|unlisted|private|hidden|staging|future|scheduled|pending|pending review"
    "|pending billing info|in review|under review|in process|with issues|disapproved|not approved"
    "|rejected|not eligible|not delivering|ended|campaign ended|expired|completed"
    "|recently completed|cancelled|canceled",
    sold_out=_SOLD_OUT,
)
_PAUSE_WORDS = vocabulary(on=_NO, paused=f"{_YES}|ads|all|paused")
_ONLINE_WORDS = vocabulary(paused="0|2")
_STOCK_WORDS = vocabulary(sold_out=f"{_NO}|{_SOLD_OUT}|not in stock|currently unavailable")
# A product's variants are listed in one cell, and it is sold out only if all of them are.
_NONE_LEFT = r"^(?:(?:-\d+|0+)(?:[.,]0+)?(?:, |$))+$"


def statuses(records: pl.DataFrame) -> list[pl.Series]:
    return [*candidates(records, _STATUSES)]


def are_statuses(cells: pl.Series) -> bool:
    """Whether at least half of a column's filled cells are statuses of an ad or a product."""
    return 2 * meanings_of(cells, _STATUS_WORDS).count() >= cells.count()


def check_statuses(cells: pl.Series) -> None:
    refuse_any(
        cells,
        meanings_of(cells, _STATUS_WORDS).is_null(),
        "is not a status; write active or paused, or rename the column if it means something else",
    )


def read_switches(records: pl.DataFrame, earlier: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the state of each switch by its term's name. Each series keeps its column's name.

    An unknown status stops its ad, unless most of the column is not ad statuses, as for tickets or
    films. That is judged from the index's own columns, in `earlier`, if it has them.
    """
    terms, before = {}, {key_of(cells.name): cells for cells in statuses(earlier)}
    for cells in statuses(records):
        key = key_of(cells.name)
        unknown = "unknown" if are_statuses(before.get(key, cells)) else "on"
        terms[SWITCH + key] = _states(cells, _STATUS_WORDS, unknown)
    for names, words in (_FLAGS, _STATUS_WORDS), (_PAUSES, _PAUSE_WORDS), (_ONLINE, _ONLINE_WORDS):
        for cells in candidates(records, names):
            terms[SWITCH + key_of(cells.name)] = _states(cells, words, "on")
    if stocks := [_states(one, _STOCK_WORDS, "on") for one in candidates(records, _STOCK)]:
        terms[STOCK] = pl.select(pl.max_horizontal(stocks)).to_series()  # "sold_out" beats "on"
    if (counts := next(candidates(records, _QUANTITIES), None)) is not None:
        is_out = counts.str.contains(_NONE_LEFT) | _states(counts, _STOCK_WORDS, "on").ne("on")
        terms[QUANTITY] = is_out.replace_strict({True: "sold_out", False: "on"}, default=None)
    return terms | _oversold(records)


def _states(cells: pl.Series, words: dict[str, str], unknown: str) -> pl.Series:
    states = meanings_of(cells, words).fill_null(unknown)
    return states.set(cells.is_null(), None).alias(cells.name)


def _oversold(records: pl.DataFrame) -> dict[str, pl.Series]:
    """Mark the items that Shopify sells at zero stock, by policy or because stock is untracked."""
    policy = next(candidates(records, _POLICIES), None)
    if policy is None:
        return {}
    goes_on = policy.str.contains("(?i)continue|true")
    for tracker in records:
        if key_of(tracker.name) in map(key_of, _TRACKERS):
            goes_on |= tracker.cast(pl.String).fill_null("") == ""
    return {OVERSOLD: goes_on.cast(pl.String)}
