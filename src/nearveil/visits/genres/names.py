"""Lists the built-in genres, and reads the data files that describe them."""

import tomllib
from functools import cache
from pathlib import Path

from nearveil.core.genre_kinds import NO_INTEREST, SENSITIVE

OTHER = "other"

DEFAULT_GENRES = (
    *NO_INTEREST,
    *("social", "news", "entertainment", "games", "gambling", "sports", "shopping", "finance"),
    *("technology", "education", "work", "travel", "vehicles", "food", "home", "government"),
    *SENSITIVE,
    OTHER,
)

SITES_FILE = Path(__file__).with_name("sites.toml")
WORDS_FILE = Path(__file__).with_name("words.toml")


def genre_name(label: str) -> str:
    """Return a label in lower case with single spaces, so that spellings of it are equal."""
    return " ".join(label.split()).lower()


def listed(path: Path, section: str, separator: str | None = None) -> dict[str, str]:
    """Map each entry in one section of a data file to its genre."""
    genres = _sections(path)[section]
    return {entry: genre for genre, text in genres.items() for entry in text.split(separator)}


@cache
def _sections(path: Path) -> dict[str, dict[str, str]]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
