"""Tell from its name whether a field is plainly meant for a shop's staff alone."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_UNITS = re.compile(
    r"( (in|ex|excl|incl|vat|tax|net|gross|usd|eur|gbp|cad|aud|chf|jpy|cents|micros"
    r"|amount|value|pct|percent|percentage|rate|ratio))+$"
)
# A space in these patterns is optional, since headers such as COSTPRICE have none.
_NAMES = (
    # What the shop pays. "auto pricing min price" is the least that Google may discount to.
    r"^(costs?|ek|ek preis)$",
    r"\bcost (prices?|per (item|unit)|of (goods|sales?)\w*)\b",
    r"\b(unit|item|product|variant|goods|landed|average|avg|standard|std|purchase|buy|buying"
    r"|wholesale|vendor|dealer|our|net|base|inventory|production|manufacturing|cog) costs?$",
    r"\b(purchase|purchasing|buying|wholesale|dealer) prices?\b",
    r"\b(cogs|auto pricing min price|einkaufspreis|prix d achat|inkoopprijs|precio de coste?o?)\b",
    # What it earns.
    r"^(margins?|profits?|mark up|commission)$",
    r"\b(gross|net|profit|contribution|unit|item|product|variant|target|min|minimum|sales|retail)"
    r" (margin|profit|markup)\b",
    r"^(margin|profit) (per (item|unit)|tier|band)$",
    # Who supplies it, and what the staff tell each other.
    r"\bsuppliers?\b|^supplier(e?mail|id|name|sku|code|cost|price|phone)",
    r"\bvendor (e mail|phone|contact)",
    r"\b(internal|private|admin|staff) (notes?|comments?|remarks?|memo|only)\b",
    r"^(internal|password|password hash|api key|access token)$",
)
_INTERNAL = re.compile("|".join(_NAMES).replace(" ", " ?"))
_CHARGES = re.compile(r"shipping|delivery|postage", re.IGNORECASE)


def is_internal(path: Sequence[str]) -> bool:
    """Whether the last name of a path, such as ("variants", "unitCost"), is an internal one."""
    own, whole = _words(path[-1]), _words(" ".join(path[-2:]))
    if own in ("cost", "costs") and _CHARGES.search(whole):  # which the shopper pays
        return False
    return bool(_INTERNAL.search(own) or _INTERNAL.search(whole))


def _words(name: str) -> str:
    return _UNITS.sub("", " ".join(_WORD.findall(name)).lower())
