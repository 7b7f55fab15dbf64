"""Make tables from Python objects: parsed JSON, lists of dicts and pandas frames."""

import codecs
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.errors import InputError
from nearveil.tables.cells import Cells, parse_json
from nearveil.tables.nested import wrapped_records
from nearveil.tables.packed import PackedFile
from nearveil.tables.regular_json import ByKey, read_regular_lines
from nearveil.tables.table import Table, free_name, name_key

_ROW = msgspec.json.Decoder(dict[str, msgspec.Raw])
"""Leaves values as JSON for Polars, so that no Python float is made for a vector's numbers."""
_USUAL_KEYS = 64
_RARE_SHARE = 0.01


def read_json(file: PackedFile, expected: Collection[str] = ()) -> Table:
    """Read one object a line, one array of objects, or a document that wraps such an array."""
    path, lines = file.path, None
    if is_document(file):
        rows = decode_json(path, file.text())
        if isinstance(rows, dict):
            wrapped = wrapped_records(rows)
            rows = [rows] if wrapped is None else wrapped
    elif regular := read_regular_lines(file):
        found, height = regular
        table = _table_of_keys(found, height, str(path), expected)
        return replace(table, lines=range(1, height + 1))
    else:
        texts = file.lines()
        rows = [decode_json(path, text, line, _ROW) for line, text in texts.items()]
        lines = list(texts)
    for number, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(
                f"{path}, {f'line {lines[number]}' if lines else f'row {number}'}: found "
                f'{json.dumps(row)[:40]}; each row must be an object such as {{"id": 1, ...}}'
            )
    return replace(table_of_dicts(rows, str(path), expected), lines=lines)


def is_document(file: PackedFile) -> bool:
    """Whether a JSON file holds one value, and not a value on each line."""
    head = file.head.removeprefix(codecs.BOM_UTF8).strip()
    first, *others = (line.strip() for line in head.splitlines() or [b""])
    if first.startswith(b"[") or first.endswith((b"{", b"[")):
        return True
    if others:
        return not first.endswith(b"}") and not others[0].startswith(b"{")
    seen_end = False  # The first line is all of the head, so the rest of the file decides.
    for chunk in file.chunks():
        _, end, rest = (b"", b"\n", chunk) if seen_end else chunk.lstrip().partition(b"\n")
        if rest.strip():
            return False
        seen_end = bool(end)
    return True


def decode_json(path: Path, text: str, line: int = 1, decoder: Any = msgspec.json) -> Any:
    """Parse JSON, or raise an InputError. `line` is where the text starts in its file."""
    try:
        return parse_json(text.rstrip(), decoder)
    except (ValueError, RecursionError) as error:
        if isinstance(error, RecursionError) and text.rstrip().endswith(("]", "}")):
            raise InputError(
                f"{path}, line {line}: the JSON nests too deeply to read; store its innermost "
                "lists and objects as text"
            ) from error
        line += getattr(error, "lineno", 1) - 1
        if getattr(error, "msg", "") == "Extra data":
            raise InputError(
                f"{path}, line {line}: one JSON value follows another; write one object a line, "
                "as `jq -c .` does"
            ) from error
        raise InputError(
            f"{path}, line {line}: truncated or damaged JSON ({getattr(error, 'msg', error)}); "
            "export it again, as one whole object a line or as one array"
        ) from error


def table_of_dicts(
    rows: Sequence[Mapping[Any, Any]], name: str, expected: Collection[str] = ()
) -> Table:
    """Return a table with a column for each key.

    If there are very many keys, the rare ones are kept only in `Table.given`. Otherwise items that
    each have a key of their own would take quadratic memory. The `expected` names always get
    columns.
    """
    return _table_of_keys(_by_key(rows), len(rows), name, expected)


def _table_of_keys(found: ByKey, height: int, name: str, expected: Collection[str]) -> Table:
    commonest = sorted(found, key=lambda key: -len(found[key][0]))[:_USUAL_KEYS]
    wanted = {*map(name_key, expected), *map(name_key, commonest)}
    columns, given = {}, {}
    for key, (places, values) in found.items():
        with _storing(key):
            if len(places) == height and (column := _exact_column(values)) is not None:
                columns[key] = column
                continue
            given[key] = cells = Cells.of(values, places)
            if len(places) >= _RARE_SHARE * height or name_key(key) in wanted:
                columns[key] = _approximate_column(values, cells, height)
    return Table(pl.DataFrame(columns), name, given=given)


def _by_key(rows: Sequence[Mapping[Any, Any]]) -> ByKey:
    keys = dict.fromkeys(key for row in rows for key in row)
    if sum(map(len, rows)) == len(keys) * len(rows):
        return {str(key): (range(len(rows)), [row[key] for row in rows]) for key in keys}
    places = defaultdict(list)
    for number, row in enumerate(rows):
        for key in row:
            places[key].append(number)
    return {str(key): (own, [rows[row][key] for row in own]) for key, own in places.items()}


def table_of_pandas(frame: Any) -> Table:
    """Convert column by column, because Polars' own conversion refuses one of mixed kinds."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    given = {}
    for label, values in frame.items():
        name = free_name(str(label), columns)
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            columns[name] = pl.Series(values.to_numpy(), nan_to_null=True)
        elif values.dtype.kind == "M":
            columns[name] = _column_of_times(values)
        else:
            objects = values.astype(object).where(values.notna(), None).tolist()
            with _storing(name):
                if (column := _exact_column(objects)) is None:
                    given[name] = Cells.of(objects)
                    column = _approximate_column(objects, given[name], len(objects))
            columns[name] = column
    return Table(pl.DataFrame(columns), "the data frame", given=given)


def frame_of_pandas(frame: Any) -> pl.DataFrame:
    return table_of_pandas(frame).frame


def _column_of_times(values: Any) -> pl.Series:
    zone = values.dt.tz
    naive = values if zone is None else values.dt.tz_convert(None)
    column = pl.Series(naive.to_numpy().astype("datetime64[us]"))
    if zone is None:
        return column
    return column.dt.replace_time_zone("UTC").dt.convert_time_zone(getattr(zone, "key", "UTC"))


@contextmanager
def _storing(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"column {name!r} has a value that cannot be stored ({error}); replace it with text"
        ) from error


def _exact_column(values: list[Any] | pl.Series) -> pl.Series | None:
    """Return a column for texts, or for arrays of one shape and type, which need no JSON copy."""
    if isinstance(values, pl.Series):
        return values
    if all(issubclass(kind, str | None) for kind in {*map(type, values)}):
        return pl.Series(values, dtype=pl.String)
    if _are_arrays(values) and len({(a.shape, a.dtype) for a in values}) == 1 and values[0].size:
        return pl.Series(np.stack(values))
    return None


def _approximate_column(values: list[Any], cells: Cells, height: int) -> pl.Series:
    if len(values) == height and _are_arrays(values):
        return pl.Series([array.ravel().tolist() for array in values], dtype=pl.List(pl.Float64))
    return cells.column(height)


def _are_arrays(values: list[Any]) -> bool:
    return all(isinstance(value, np.ndarray) and value.dtype.kind in "iuf" for value in values)
