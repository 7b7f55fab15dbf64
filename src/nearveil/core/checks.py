"""Check the options that the hashers share."""

import math
from numbers import Integral, Real
from typing import Any

from nearveil.errors import InputError


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Check a whole number, and return it as a Python integer, which cannot overflow."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} is {value!r}; give a whole number {allowed}")
    return int(value)


def positive_number(name: str, value: Any, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        allowed = "finite number above 0" if below == math.inf else f"number between 0 and {below}"
        raise InputError(f"{name} is {value!r}; give a {allowed}")
    return float(value)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; choose {' or '.join(map(repr, choices))}")


def share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} is {value!r}; give a number from 0 to 1")
    return float(value)
