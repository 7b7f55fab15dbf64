"""Exact amounts. They are `Decimal` in Python and text everywhere else, and are never rounded."""

from collections.abc import Iterable
from decimal import MAX_PREC, Context, Decimal
from functools import reduce

ZERO = Decimal(0)
EXACT = Context(prec=MAX_PREC)
"""The default context rounds to 28 digits, and a program that imports us may have changed it."""


def total(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


def places(amount: Decimal) -> int:
    """The decimal places that show the whole of an amount, and at least two."""
    return max(2, -int(EXACT.normalize(amount).as_tuple().exponent))


def written(amount: Decimal) -> str:
    """The one way in which an amount is stored and exported, as in 12.50 or 0.0025."""
    return f"{amount:.{places(amount)}f}"


def add_written(one: str, other: str) -> str:
    """SQL's `exact_add`."""
    return written(EXACT.add(Decimal(one), Decimal(other)))


class WrittenSum:
    """SQL's `exact_sum`. SQLite's own `sum` would read the amounts as floats."""

    def __init__(self) -> None:
        self._sum = ZERO

    def step(self, amount: str) -> None:
        self._sum = EXACT.add(self._sum, Decimal(amount))

    def finalize(self) -> str:
        return written(self._sum)
