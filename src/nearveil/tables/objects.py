"""Tables made of Python objects: JSON Lines, lists of dicts and pandas frames."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.errors import InputError
from nearveil.tables.blocks import PackedFile
from nearveil.tables.table import NESTING, Table, free_name

_JSON = msgspec.json.Encoder(
    enc_hook=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
)
_ROW = msgspec.json.Decoder(dict[str, msgspec.Raw])
"""Leaves values as JSON for Polars, which spares a Python float for each number of a vector."""
_TEXT = msgspec.json.Decoder(str | None)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NO_BRACKET = bytes(set(range(256)) - set(b"[]{}"))


def read_json(file: PackedFile) -> Table:
    """Read one object a line, or one array of objects."""
    path, lines = file.path, None
    if file.head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
        rows = decode_json(path, file.text())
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
    return Table(frame_of_dicts(rows), str(path), lines)


def parse_json(text: str | bytes, decoder: Any = msgspec.json) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return decoder.decode(text)
    except msgspec.MsgspecError:
        # The standard library is slower, but takes Python's NaN and half an emoji, kept as "?".
        value = json.loads(text)
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def decode_json(path: Path, text: str, line: int = 1, decoder: Any = msgspec.json) -> Any:
    """`line` is where the text starts in its file."""
    try:
        return parse_json(text.rstrip(), decoder)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise InputError(
            f"{path}, line {line}: truncated or damaged JSON ({getattr(error, 'msg', error)}); "
            "export it again, as one whole object a line or as one array"
        ) from error


def frame_of_dicts(rows: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    """One column for every key that any row has."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return pl.DataFrame({str(key): _column(key, [row.get(key) for row in rows]) for key in keys})


def frame_of_pandas(frame: Any) -> pl.DataFrame:
    """Convert column by column, because Polars' own conversion refuses one of mixed kinds."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for name, values in frame.items():
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            column = pl.Series(values.to_numpy(), nan_to_null=True)
        elif values.dtype.kind == "M":
            column = _column_of_times(values)
        else:
            column = _column(name, values.astype(object).where(values.notna(), None).tolist())
        columns[free_name(str(name), columns)] = column
    return pl.DataFrame(columns)


def _column_of_times(values: Any) -> pl.Series:
    zone = values.dt.tz
    naive = values if zone is None else values.dt.tz_convert(None)
    column = pl.Series(naive.to_numpy().astype("datetime64[us]"))
    if zone is None:
        return column
    return column.dt.replace_time_zone("UTC").dt.convert_time_zone(getattr(zone, "key", "UTC"))


def _column(name: object, values: list[Any]) -> pl.Series:
    """Values of one kind keep it. A column of mixed kinds becomes text, so nothing is lost."""
    try:
        if all(isinstance(value, str | None) for value in values):
            return pl.Series(values, dtype=pl.String)
        if all(isinstance(value, np.ndarray) and value.dtype.kind in "iuf" for value in values):
            return _column_of_arrays(values)
        return _column_of_json(_JSON.encode_lines(values))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"column {name!r} has a value that cannot be stored ({error}); replace it with text"
        ) from error


def _column_of_json(encoded: bytes) -> pl.Series:
    """`encoded` has one value a line."""
    with suppress(msgspec.MsgspecError):
        return pl.Series(_TEXT.decode_lines(encoded), dtype=pl.String)
    if _is_shallow(encoded):
        rows = b'{"value":%b}' % encoded[:-1].replace(b"\n", b'}\n{"value":')
        with suppress(pl.exceptions.PolarsError):  # No one type may hold them all.
            column = pl.read_ndjson(rows, infer_schema_length=None).to_series()
            if column.dtype != pl.String:
                return column.rechunk()
    plain = map(parse_json, encoded.splitlines())
    return pl.Series(
        [v if isinstance(v, str | None) else _JSON.encode(v).decode() for v in plain],
        dtype=pl.String,
    )


def _is_shallow(encoded: bytes) -> bool:
    """Polars takes minutes over a few hundred levels."""
    brackets = _STRING.sub(b"", encoded).translate(bytes.maketrans(b"{}", b"[]"), _NO_BRACKET)
    for _ in range(NESTING):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _column_of_arrays(arrays: list[Any]) -> pl.Series:
    if len({array.shape for array in arrays}) == 1 and arrays[0].size:
        return pl.Series(np.stack(arrays))
    return pl.Series([array.ravel().tolist() for array in arrays], dtype=pl.List(pl.Float64))
