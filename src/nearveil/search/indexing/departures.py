"""Refuse a feed whose missing items look like a mistake."""

import polars as pl

from nearveil.errors import InputError

_OVERRULE = "if that is meant, give --max-deleted 1 or max_deleted=1"


def check_departures(leaving: pl.Series, arriving: pl.Series, count: int, share: float) -> None:
    """`share` is the most of the index's `count` items that may leave. At 1, anything goes."""
    if not 0 <= share <= 1:
        raise InputError(
            f"--max-deleted or max_deleted= is a share of the items, not {share:g}; "
            "give a number from 0 to 1, such as 0.2"
        )
    if share == 1 or leaving.is_empty():
        return
    leaving = leaving.cast(pl.String)
    if len(mangled := _numbers(leaving).join(_numbers(arriving), "number", maintain_order="left")):
        old, _, new = mangled.row(0)
        raise InputError(
            f"the feed has the id {new!r:.80} where the index has {old!r:.80}, so that item would "
            f"be deleted and added anew; export the ids as text, or, {_OVERRULE}"
        )
    if len(leaving) > share * count:
        instead = f", and has new ids such as {arriving[0]!r:.80}" if len(arriving) else ""
        raise InputError(
            f"the feed lacks {len(leaving):,} of the index's {count:,} items, such as "
            f"{leaving[0]!r:.80}{instead}; it may be cut short or the wrong file, "
            f"so nothing was changed. Check it, or, {_OVERRULE}"
        )


def _numbers(ids: pl.Series) -> pl.DataFrame:
    """The ids that a spreadsheet would read as whole numbers, such as "007" and "7.0"."""
    numbers = ids.str.extract(r"^0*(\d+)(?:[.,]0+)?$")
    return pl.DataFrame({"id": ids, "number": numbers}).drop_nulls()
