"""Reads an index's ids and records from its stored catalogue, without loading any vector."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl

from nearveil.catalog.deals import Deal
from nearveil.catalog.terms.campaigns import billing
from nearveil.errors import InputError
from nearveil.search.fitting.records import unpack
from nearveil.search.fitting.source import decoding, read_head, unpack_rows
from nearveil.search.storage import Sections

_TITLE_CHARACTERS = 200
_AMOUNTS = "bid", "budget", "daily_budget", "spent", "spent_today"


class Listing:
    def __init__(self, source: Sections) -> None:
        with decoding():
            recipe, _, forms = read_head(source)
            self._source, self._forms = source, forms
            frame = unpack_rows(forms["records"], source["records"])
            self._names, self._ids, self._records = recipe.fields, frame["id"], frame["record"]

    def __contains__(self, key: object) -> bool:
        return str(key) in self._rows

    def ids(self) -> list[str | int]:
        if self._ids.dtype == pl.Int64:
            return self._ids.to_list()
        # Where numbers and texts are mixed, only the records know which is which.
        return [record["id"] for record in self.records()]

    def record(self, key: str | int) -> dict[str, Any]:
        if key not in self:
            raise InputError(f"the index has no id {key!r:.80}; its ids() lists those that it has")
        with decoding():
            return unpack(self._records[self._rows[str(key)]], self._names)

    def records(self) -> Iterator[dict[str, Any]]:
        with decoding():
            for record in self._records:
                yield unpack(record, self._names)

    def deals(self) -> list[Deal]:
        with decoding():
            terms, texts = (
                unpack_rows(self._forms[name], self._source[name]) if name in self._forms else None
                for name in ("terms", "texts")
            )
        terms = pl.DataFrame(height=len(self._ids)) if terms is None else terms
        names = self._ids.cast(pl.String)
        titles = pl.select(pl.coalesce(*(() if texts is None else texts), names)).to_series()
        rows = billing(terms, self._ids).with_columns(title=titles.str.head(_TITLE_CHARACTERS))
        return [*map(_deal, self.ids(), rows.iter_rows(named=True))]

    @cached_property
    def _rows(self) -> dict[str, int]:
        """The row of each id. Ids are compared as text, so 7 and "7" are the same."""
        return {key: row for row, key in enumerate(self._ids.cast(pl.String))}


def _deal(key: str | int, row: dict[str, Any]) -> Deal:
    row.update((name, Decimal(row[name])) for name in _AMOUNTS if row[name])
    return Deal(id=key, **row)
