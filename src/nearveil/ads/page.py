"""One page that a person has read, as a profile takes it."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

# These repeat `visits.genres`, which a browser cannot import. A test keeps the two alike.
NO_INTEREST = ("search", "mail", "login", "infrastructure")
SENSITIVE = ("health", "sexuality", "religion", "politics", "debt")


@dataclass(frozen=True, eq=False)
class Page:
    vector: NDArray[Any]
    """In the catalogue's space. Only its direction counts."""
    genre: str
    label: str
    """Its title. Pages with one label are one page, read again."""
    time: float
    """When it was read, in seconds since 1970."""
    encoder: str = ""
    """The fingerprint of the encoder that made the vector."""
    baseline: float = 0.0
    """The cosine that this encoder gives to unrelated texts."""
