"""Exact amounts of money. They are `Decimal` in Python, and text everywhere else."""

from collections.abc import Iterable
from decimal import MAX_PREC, ROUND_DOWN, Context, Decimal
from functools import reduce

ZERO = Decimal(0)
EXACT = Context(prec=MAX_PREC)
"""A context that never rounds. The default keeps 28 digits, and a host program may change that."""

_WITHOUT_CENTS = "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"
"""The currencies that have no minor unit in ISO 4217."""


def total(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


def payable(amount: Decimal, currency: str | None) -> Decimal:
    """Round to whole cents, or whole yen. Rounding down keeps an invoice within its budgets."""
    unit = Decimal(1 if currency in _WITHOUT_CENTS.split() else "0.01")
    return amount.quantize(unit, ROUND_DOWN, EXACT)


def places(amount: Decimal) -> int:
    """Return the number of decimal places that show the whole amount, and at least two."""
    return max(2, -int(EXACT.normalize(amount).as_tuple().exponent))


def written(amount: Decimal) -> str:
    """Return an amount as it is stored and exported, such as 12.50 or 0.0025."""
    return f"{amount:.{places(amount)}f}"


def add_written(one: str, other: str) -> str:
    """Add two stored amounts. SQL calls this as `exact_add`, since its own `+` uses floats."""
    return written(EXACT.add(Decimal(one), Decimal(other)))
