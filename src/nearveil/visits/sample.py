"""Tells what kind of values a table's columns hold, from its first records."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice

import polars as pl

from nearveil.visits.addresses import COUNTED_LABELS, NAMES_A_FILE, STARTS_WITH_HOST

SAMPLE_ROWS = 300
UNSET = ["", "-", "\\N", "#N/A"]
_PLACEHOLDERS = "unknown,unknown user,n/a,none,null,undefined,anonymous,unauthenticated"
NOBODY = UNSET + [
    form.format(spell(word))
    for word in _PLACEHOLDERS.split(",")
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for form in ("{}", "({})", "<{}>")
]
"""The placeholders that logs write for an unknown user or client."""
NOTHING = frozenset([None, *NOBODY])

IP_ADDRESS = r"(\d{1,3}\.){3}\d{1,3}([:#]\S*)?$|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*$"
PRIVATE_ADDRESS = r"(::ffff:)?(10|127|192\.168|172\.(1[6-9]|2\d|3[01]))\.|f[cde]\w\w:"
EMAIL = r"[^\s@/:]+@[\w-]+(\.[\w-]+)+$"
HOST_NAME = r"([\w-]+\.)+[^\W\d][\w-]*\.?(:\d+)?$|" + COUNTED_LABELS
URL = r"https?://|([\w-]+\.)+[^\W\d][\w-]*(:\d+)?/"
DATE_AND_TIME = (
    r"(?!(\d{1,3}\.){3}\d+:)(?=.{0,40}\d\d?:\d\d)"
    r"\W*(\w+,? )?\w+\.?[-/. :] ?\w+,?[-/. :] ?\d.{0,50}$"
)
COUNTED_TIME = r"1\d{9}(\d{3}|\d{6,7}|\d{9})?(\.\d+)?$"

_JUDGED = 40
"""The number of cells that are examined to tell what a column holds."""
_HOST = re.compile(r"(?:(?:https?:)?//)?(?:[^/?#@]*@)?([^/?#:\s]*)", re.IGNORECASE)


class Sample:
    """The first rows of a table.

    `rows` has each column's first cells as text. `whole` is a function that reads a column from
    start to end, for the few questions that the first rows cannot settle.
    """

    def __init__(
        self, rows: Mapping[str, Sequence[str | None]], whole: Callable[[str], Iterable[pl.Series]]
    ) -> None:
        self.columns = list(rows)
        self._rows, self._whole = rows, whole
        self._filled: dict[str, dict[int, str]] = {}

    def cells(self, column: str) -> dict[int, str]:
        """Return the column's cells that have a value, in lower case, keyed by row number."""
        if column not in self._filled:
            texts = ((row, (cell or "").strip()) for row, cell in enumerate(self._rows[column]))
            self._filled[column] = {row: text.lower() for row, text in texts if text not in NOTHING}
        return self._filled[column]

    def written(self, column: str) -> Sequence[str | None]:
        """Return the column's first cells exactly as the table has them."""
        return self._rows[column]

    def holds(self, column: str, pattern: str, share: float = 0.5) -> bool:
        """Return whether the column has values, and at least `share` of them match the pattern."""
        cells = self._first(column)
        return bool(cells) and sum(bool(re.match(pattern, c)) for c in cells) >= share * len(cells)

    def holds_real_hosts(self, column: str) -> bool:
        """Return whether the values end in a public suffix, unlike `ann.lee` or `notes.txt`."""
        if not self.holds(column, HOST_NAME):
            return False
        cells = self._first(column)
        return 2 * sum(_has_public_suffix(_host(cell)) for cell in cells) >= len(cells)

    def has_hosts(self, column: str) -> bool:
        """Return whether any of a column's URLs includes a host."""
        return any(map(_names_a_host, self.cells(column).values()))

    def pairs(self, first: str, second: str) -> list[tuple[str, str]]:
        """Return the two values of each row that has a value in both columns."""
        others = self.cells(second)
        return [(cell, others[row]) for row, cell in self.cells(first).items() if row in others]

    def differ_in_hosts(self, first: str, second: str) -> bool:
        """Return whether the two columns name unrelated hosts in most rows that have both."""
        both = (pair for pair in self.pairs(first, second) if "/" not in (pair[0][0], pair[1][0]))
        hosts = [("." + _host(a), "." + _host(b)) for a, b in islice(both, _JUDGED)]
        return 2 * sum(not (a.endswith(b) or b.endswith(a)) for a, b in hosts) > len(hosts)

    def differ_in_people(self, first: str, second: str) -> bool:
        """Return whether two columns group the rows differently. A login and its email do not."""
        pairs = set(self.pairs(first, second))
        return any(len(set(names)) < len(pairs) for names in zip(*pairs, strict=True))

    def variety(self, column: str) -> int:
        """Return the number of different values that the column has in the sample."""
        return len({*self.cells(column).values()})

    def distinct(self, column: str) -> int:
        """Return 0 if the whole column is empty, 1 if it has one distinct value, or else 2."""
        values = set(self.cells(column).values())
        if len(values) < 2:
            for batch in self._whole(column):
                texts = batch.unique().drop_nulls().cast(pl.String).str.strip_chars()
                values.update(texts.filter(~texts.is_in(NOBODY)).str.to_lowercase())
                if len(values) > 1:
                    break
        return min(len(values), 2)

    def _first(self, column: str) -> list[str]:
        return [cell[:300] for cell in islice(self.cells(column).values(), _JUDGED)]


def first_cells(frame: pl.DataFrame) -> dict[str, list[str | None]]:
    """Return a typed frame's first rows as text. Each date or time becomes a fixed example."""
    stand_ins = {pl.Datetime: "2000-01-01 00:00", pl.Date: "2000-01-01", pl.Time: "00:00"}
    rows: dict[str, list[str | None]] = {}
    for column in frame.head(SAMPLE_ROWS):
        kind = column.dtype.base_type()
        if column.dtype.is_numeric() or kind in (pl.String, pl.Categorical, pl.Enum):
            rows[column.name] = column.cast(pl.String).to_list()
        else:
            text = stand_ins.get(kind, "?")
            rows[column.name] = [None if absent else text for absent in column.is_null()]
    return rows


def _host(address: str) -> str:
    return (found[1] if (found := _HOST.match(address)) else "").rstrip(".")


def _names_a_host(url: str) -> bool:
    url = url[:300]
    return bool(re.match(STARTS_WITH_HOST, url)) and not re.match(NAMES_A_FILE, url)


def _has_public_suffix(host: str) -> bool:
    ending = host.rpartition(".")[2]
    return ending in ("example", "test") or _top_level_domain()(ending) is not None


@cache
def _top_level_domain() -> Callable[[str], str | None]:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False, only_icann=True).publicsuffix
