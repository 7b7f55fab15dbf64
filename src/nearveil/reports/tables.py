"""Results as tables of text, for a terminal or a page, and as CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from nearveil.core.files import replacing
from nearveil.visits.export import FORMULA_START


@dataclass(frozen=True)
class ResultTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """In each row, the first cell is the row's name and the others are figures."""


def write_csv(
    records: Sequence[Mapping[str, Any]], path: Path, header: Sequence[str] | None = None
) -> None:
    """Write the records to a file that only its owner can read.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    table = pl.DataFrame(records, header, infer_schema_length=None)
    table = table.with_columns(pl.selectors.string().str.replace(FORMULA_START, "'$0"))
    with replacing(path, private=True) as file:
        table.write_csv(file, include_bom=True, quote_style="non_numeric")
