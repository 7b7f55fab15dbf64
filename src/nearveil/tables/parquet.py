"""Read Parquet with PyArrow. On a damaged page, Polars' own decoder aborts the whole process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.packed import EXPANSION, PackedFile

BATCH_ROWS = 500_000
_PAGE_BYTES = 1 << 20
_FREE_ROWS = 10_000_000
_OTHER_ERRORS = OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException


class ParquetFile:
    def __init__(self, file: PackedFile) -> None:
        self._file = file
        with self._open() as parquet:
            self._empty = _frame(parquet.read_row_groups([]))
            self._rows = parquet.metadata.num_rows
        self.schema = self._empty.schema
        if self._rows > max(_FREE_ROWS, EXPANSION * file.size):
            raise InputError(
                f"{file.path} claims {self._rows:,} rows in {file.size:,} bytes, like a "
                "decompression bomb; if you trust it, convert it to CSV first"
            )

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        done = 0
        with self._open() as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, columns=columns):
                done += len(batch)
                self._file.position = self._file.size * done // max(self._rows, done, 1)
                yield _frame(batch)
            if done != self._rows:
                raise ValueError(f"it has {done:,} of its {self._rows:,} rows")

    def head(self, rows: int, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the first rows, of these columns or of all. Only their pages are read."""
        with self._open(buffer_size=_PAGE_BYTES, pre_buffer=False) as parquet:
            batch = next(parquet.iter_batches(rows, columns=columns), None)
            return self._empty if batch is None else _frame(batch)

    def read(self) -> pl.DataFrame:
        return pl.concat([*self.batches()] or [self._empty], rechunk=True)

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        import pyarrow
        from pyarrow import parquet

        with self._file.open() as content:
            # The format is read from its end, which a compressed stream cannot seek to.
            source = content if content.seekable() else pyarrow.BufferReader(content.read())
            try:
                yield parquet.ParquetFile(source, page_checksum_verification=True, **options)
            except (pyarrow.ArrowException, *_OTHER_ERRORS) as error:
                raise InputError(
                    f"{self._file.path} is a truncated or damaged Parquet file "
                    f"({' '.join(str(error).split())[:200]}); export it again"
                ) from error


def _frame(arrow: Any) -> pl.DataFrame:
    """Validate Arrow data and convert it. Polars itself checks neither offsets nor UTF-8."""
    import pyarrow

    arrow.validate(full=True)
    for place, field in enumerate(arrow.schema):
        # Polars has no 256-bit numbers, and no zone for an offset such as India's.
        if pyarrow.types.is_decimal256(field.type):
            arrow = arrow.set_column(place, field.name, arrow[place].cast(pyarrow.string()))
        elif str(getattr(field.type, "tz", "")).endswith((":30", ":45")):
            in_utc = pyarrow.timestamp(field.type.unit, "UTC")
            arrow = arrow.set_column(place, field.name, arrow[place].cast(in_utc))
    return pl.DataFrame(arrow.replace_schema_metadata())
