"""Tell from its name whether a field is plainly meant for a shop's staff alone."""

import re
from collections.abc import Sequence

from nearveil.catalog.terms.columns import key_of
from nearveil.catalog.terms.money import MONEY_NAMES

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_UNIT = (
    "in|ex|excl|incl|vat|tax|net|gross|usd|eur|gbp|cad|aud|chf|jpy|cents|micros"
    "|amount|value|pct|percent|percentage|rate|ratio"
)
_UNITS = re.compile(f"( ({_UNIT}))+$")
_BOUGHT = "purchase|purchasing|buy|buying|wholesale|trade|dealer|reseller|distributor"
_COSTED = (
    f"{_BOUGHT}|unit|item|product|variant|goods|landed|average|avg|standard|std|vendor|our|net"
    "|base|inventory|production|manufacturing|cog"
)
_EARNED = "gross|net|profit|contribution|unit|item|product|variant|target|min|minimum|sales|retail"
_STAFF, _REMARK = "internal|private|admin|staff", "notes?|comments?|remarks?|memo|only"
# A space in these patterns is optional, since headers such as COSTPRICE have none.
_NAMES = (
    # What the shop pays. "auto pricing min price" is the least that Google may discount to.
    r"^(costs?|ek|ek preis)$",
    r"\bcost (prices?|per (item|unit)|of (goods|sales?)\w*)\b",
    rf"\b({_COSTED}) costs?$",
    rf"(?<!best\s)\b({_BOUGHT}) prices?\b",
    r"\b(cogs|auto pricing min price|einkaufspreis|prix d? achat|inkoopprijs|precio de coste?o?)\b",
    # What it earns.
    r"^(margins?|profits?|mark up|commission)$",
    rf"\b({_EARNED}) (margin|profit|markup)\b",
    r"^(margin|profit) (per (item|unit)|tier|band)$",
    # Who supplies it, and what the staff tell each other.
    r"\bsuppliers?\b|^supplier(e?mail|id|name|sku|code|cost|price|phone)",
    r"\bvendor (e mail|phone|contact)",
    rf"\b({_STAFF}) ({_REMARK})\b",
    r"^(internal|password|password hash|api key|access token)$",
)
_INTERNAL = re.compile("|".join(_NAMES).replace(" ", " ?"))
# A name is also internal if, in any order, it has a word of the first kind and one of the second,
# and any others are of the third. Another word may change its meaning, as in buy_now_price.
_PLAIN = f"{_UNIT}|per|of|unit|item|product|variant|min|max|last|current|total"
_IN_ANY_ORDER = (
    (f"{_BOUGHT}|{_STAFF}|costs?|ek", "prices?|pricing|preis", _PLAIN),
    ("costs?|wholesale", "costs?|wholesale", f"{_PLAIN}|{_COSTED}|{_STAFF}"),
    ("margins?|profits?|markup", "margins?|profits?|markup", f"{_PLAIN}|{_EARNED}|{_BOUGHT}"),
    (_STAFF, _REMARK, ".*"),
    ("vendor", "e?mail|phone|contact", ".*"),
)
_CHARGES = re.compile(r"shipping|delivery|postage", re.IGNORECASE)
_AD_MONEY = re.compile(
    r"\b(max ?|daily ?|total ?|lifetime ?)?(bids?|[ev]?cp[acmv]|budgets?|spen[dt])\b"
    r"|\b(bidding|roas|amount ?spent|bid ?amount|cost ?per ?(click|mille|thousand|result))\b"
)
_AD_GROUP = re.compile(r"(campaign|ad ?set|ad ?group)( ?(name|id))?")
_AD_MONEY_KEYS = {key_of(name) for names in MONEY_NAMES.values() for name in names}


def is_ad_money(name: str) -> bool:
    """Whether a field with this name would reveal what an advertiser bids or spends."""
    return bool(_AD_MONEY.search(_words(name))) or key_of(name) in _AD_MONEY_KEYS


def is_ad_secret(name: str) -> bool:
    """Whether a name is internal in a catalogue that sells ads.

    A campaign's name is, since it often gives away a strategy, as in "Undercut Bolt, Q3".
    """
    return is_ad_money(name) or bool(_AD_GROUP.fullmatch(_words(name)))


def is_internal(path: Sequence[str]) -> bool:
    """Whether the last name of a path, such as ("variants", "unitCost"), is an internal one."""
    own, whole = _words(path[-1]), _words(" ".join(path[-2:]))
    if own in ("cost", "costs") and _CHARGES.search(whole):  # which the shopper pays
        return False
    return any(_INTERNAL.search(name) or _has_internal_words(name) for name in (own, whole))


def _has_internal_words(name: str) -> bool:
    words = name.replace("trade in", "tradein").split()  # which the shopper is offered
    return any(
        all(any(re.fullmatch(kind, word) for word in words) for kind in kinds[:2])
        and all(re.fullmatch("|".join(kinds), word) for word in words)
        for kinds in _IN_ANY_ORDER
    )


def _words(name: str) -> str:
    return _UNITS.sub("", " ".join(_WORD.findall(name)).lower())
