"""Refuses a feed to sync if it looks truncated, or would delete items by mistake."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.catalog import Catalog
from nearveil.errors import InputError
from nearveil.search.fitting.records import unpack
from nearveil.search.fitting.source import Source
from nearveil.search.wire.arrays import Integers
from nearveil.tables import name_key

_OVERRULE = "if that is meant, give --max-deleted 1 or max_deleted=1"
_USUAL_SHARE = 0.1
_FEW = 10  # so many items may leave a small catalogue, if half of it stays
_UNLIKELY = 1e-3


def check_feed(
    old: Source, feed: Catalog, given: pl.Series, homes: Integers, share: float | None
) -> None:
    """Refuse a whole catalogue that should not replace the old one.

    Args:
        old: The items in the order of the last feed.
        feed: The new catalogue.
        given: Its ids, as text.
        homes: The row of each of those among the old items, or -1.
        share: The share of the items that the user allows to be deleted. 1 turns off all checks.
    """
    if share is not None and not 0 <= share <= 1:
        raise InputError(
            f"--max-deleted or max_deleted= is a share of the items, not {share:g}; "
            "give a number from 0 to 1, such as 0.2"
        )
    if share == 1:
        return
    ids = old.records["id"]
    is_gone = ~np.isin(np.arange(len(ids)), homes)
    leaving, arriving = ids.filter(is_gone).cast(pl.String), given.filter(homes < 0)
    _check_last_cell(old, feed, int(homes[-1]), leaving)
    if leaving.is_empty():
        return
    for document, cause in feed.unreadable:
        if leaving.str.starts_with(f"{document}#").any():
            raise InputError(
                f"{document!r:.200} is in the index, but is now {cause}, so its passages would be "
                f"deleted and nothing was changed. Mend or remove the file, or, {_OVERRULE}"
            )
    if len(mangled := _numbers(leaving).join(_numbers(arriving), "number", maintain_order="left")):
        was, _, now = mangled.row(0)
        raise InputError(
            f"the feed has the id {now!r:.80} where the index has {was!r:.80}, so that item would "
            f"be deleted and added anew; export the ids as text, or, {_OVERRULE}"
        )
    # New items at its end show that a feed is whole. A document's passages leave together.
    if (tail := _unlikely_tail(is_gone)) > 1 and not (_unlikely_tail(homes < 0) or feed.documents):
        raise InputError(
            f"the feed seems cut short: it lacks all of the last {tail:,} of the index's "
            f"{len(ids):,} items, from {leaving[-tail]!r:.80} on, so nothing was changed. "
            f"Fetch it again, or, {_OVERRULE}"
        )
    usual = max(_USUAL_SHARE * len(ids), min(_FEW, len(ids) / 2))
    if len(leaving) > (usual if share is None else share * len(ids)):
        instead = f", and has new ids such as {arriving[0]!r:.80}" if len(arriving) else ""
        raise InputError(
            f"the feed lacks {len(leaving):,} of the index's {len(ids):,} items, such as "
            f"{leaving[0]!r:.80}{instead}; it may be cut short or the wrong file, "
            f"so nothing was changed. Check it, or, {_OVERRULE}"
        )


def _unlikely_tail(flags: NDArray[np.bool_]) -> int:
    """Count the set flags at the end of the array, or return 0 if chance would explain them."""
    tail = int(flags[::-1].argmin())
    rate = (int(flags.sum()) - tail + 1) / (len(flags) - tail + 1)
    return tail if rate**tail < _UNLIKELY else 0


def _check_last_cell(old: Source, feed: Catalog, home: int, leaving: pl.Series) -> None:
    """Refuse a feed with no final line end if its last cell is a prefix of the old value."""
    if not feed.unended:
        return
    name, cell = feed.unended
    if name == feed.id_column:
        before: list[Any] = leaving.to_list() if home < 0 else []
    elif home < 0:
        return
    else:
        fields = {} if old.texts is None else old.texts.row(home, named=True)
        fields |= unpack(old.records["record"][home], old.recipe.fields)
        values = (value for own, value in fields.items() if name_key(own) == name_key(name))
        before = [value[-1] if value and isinstance(value, list) else value for value in values]
    for was in (str(value) for value in before if value is not None):
        if was != cell and was.startswith(cell):
            raise InputError(
                f"the feed seems cut short: it stops with no line end, at {cell[-40:]!r} where "
                f"the index's {name!r:.80} has {was[max(len(cell) - 40, 0) :]!r:.80}, so nothing "
                f"was changed. Fetch it again, or, {_OVERRULE}"
            )


def _numbers(ids: pl.Series) -> pl.DataFrame:
    """Return the ids that a spreadsheet would read as whole numbers, such as "007" and "7.0"."""
    numbers = ids.str.extract(r"^0*(\d+)(?:[.,]0+)?$")
    return pl.DataFrame({"id": ids, "number": numbers}).drop_nulls()
