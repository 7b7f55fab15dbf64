"""Whom a broker serves, and how much."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Policy:
    origins: Sequence[str] = ()
    """The sites whose pages may search, besides those on loopback. "*" allows any."""
