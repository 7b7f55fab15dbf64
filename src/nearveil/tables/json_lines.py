"""Stream JSON Lines as frames of text, with fields inside objects under dotted names.

Polars fails a whole block for one bad line, so such a block is parsed line by line. A line that is
not an object is marked in the column `BROKEN`, for the caller to count.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from nearveil.tables.cells import parse_json
from nearveil.tables.packed import PackedFile, lines_of
from nearveil.tables.table import NESTING, column

BROKEN = "\0broken"
_MOST_FIELDS = 2_048

_Path = tuple[str | None, ...]
"""The keys that lead to a value. None steps into a list's first item."""


class Fields:
    """The fields of some sample records, and the path to each. Only a list's first item is read."""

    def __init__(self, rows: Sequence[dict[str, Any]] = ()) -> None:
        self._paths: dict[str, dict[_Path, None]] = {}
        self.cells: dict[str, list[str | None]] = {}
        """Each field's text in those records."""
        names: dict[_Path, str] = {}
        for number, row in enumerate(rows):
            for path, value in _leaves(row, ()):
                if path not in names:
                    if len(names) >= _MOST_FIELDS:
                        continue
                    name = names[path] = ".".join(key for key in path if key is not None)
                    self._paths.setdefault(name, {})
                    self.cells.setdefault(name, [None] * len(rows))
                if value is not None:
                    self._paths[names[path]][path] = None
                    self.cells[names[path]][number] = _text(value)
        for path, name in names.items():
            self._paths[name] = self._paths[name] or {path: None}

    def frame(self, rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> pl.DataFrame:
        """Return these fields of the rows as text, so that values of any type are accepted."""

        def cells(path: _Path) -> pl.Series:
            values: list[Any] = [row.get(str(path[0])) for row in rows]
            for key in path[1:]:
                values = [_step(value, key) for value in values]
            if not {*map(type, values)} <= {str, type(None)}:
                values = [str(value) if type(value) is int else _text(value) for value in values]
            return pl.Series(values, dtype=pl.String)

        return pl.select(pl.coalesce(map(cells, self._to(name))).alias(name) for name in columns)

    def parse(self, block: bytes, columns: Sequence[str]) -> pl.DataFrame:
        """Parse a block. Raise a PolarsError unless every line is shaped like the sample."""
        shape = _dtype([path for name in columns for path in self._to(name)])
        frame = pl.read_ndjson(block, schema=pl.Struct.to_schema(shape))
        return frame.select(pl.coalesce(map(_at, self._to(name))).alias(name) for name in columns)

    def _to(self, name: str) -> Iterable[_Path]:
        return self._paths.get(name, [(name,)])


def json_batches(
    file: PackedFile, columns: Sequence[str], errors: str = "strict", fields: Fields | None = None
) -> Iterator[pl.LazyFrame]:
    """Yield these fields as text, a block at a time, from a file with one object a line."""
    fields = fields or Fields()
    for block in file.blocks(errors):
        try:
            frame = fields.parse(block, columns)
            broken: pl.Expr | pl.Series = pl.lit(False)
        except pl.exceptions.PolarsError:
            rows = [json_object(line) for line in lines_of(block) if line.strip()]
            broken = pl.Series([row is None for row in rows], dtype=pl.Boolean)
            if rows[-1:] == [None] and not block.endswith(b"\n"):
                raise file.cut_short() from None
            frame = fields.frame([row or {} for row in rows], columns)
        yield frame.with_columns(broken.alias(BROKEN)).lazy()


def json_object(line: str) -> dict[str, Any] | None:
    """Return the line's object, or None if the line is not one whole object."""
    text = line.strip().removesuffix(",")
    try:
        return parse_json(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def _leaves(record: dict[str, Any], outer: _Path) -> Iterator[tuple[_Path, Any]]:
    for key, value in record.items():
        path: _Path = (*outer, key)
        if isinstance(value, list):
            path, value = (*path, None), next(iter(value), None)
        if isinstance(value, dict) and len(path) < NESTING:
            yield from _leaves(value, path)
        else:
            yield path, value


def _dtype(paths: Sequence[_Path]) -> Any:
    if not any(paths):
        return pl.String
    steps = dict.fromkeys(path[0] if path else "" for path in paths)
    if not all(paths) or (None in steps and len(steps) > 1):
        raise pl.exceptions.SchemaError("a field has two shapes")
    inner = {step: _dtype([path[1:] for path in paths if path[0] == step]) for step in steps}
    return pl.List(inner[None]) if None in inner else pl.Struct(inner)  # type: ignore[arg-type]


def _at(path: _Path) -> pl.Expr:
    value = column(str(path[0]))
    for key in path[1:]:
        if key is not None and key.startswith(("*", "^")):
            raise pl.exceptions.SchemaError("Polars would read the name as a pattern")
        value = value.list.first() if key is None else value.struct.field(key)
    return value


def _step(value: object, key: str | None) -> object:
    if key is None:
        return next(iter(value), None) if isinstance(value, list) else value
    return value.get(key) if isinstance(value, dict) else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value)
