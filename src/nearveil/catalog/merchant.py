"""Read Google Merchant feeds (RSS, Atom or delimited), and spell their fields in one way."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from io import TextIOWrapper
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import polars as pl
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table, table_of_dicts
from nearveil.tables.cells import Cells
from nearveil.tables.nested import with_inner_columns

_GOOGLE = "://base.google.com/ns/1.0}"
_ATOM_NAMES = {"summary": "description", "content": "description"}
_GENERATED = {"structured_title": "title", "structured_description": "description"}
"""Google asks for AI-generated text to be sent in these fields, instead of the usual ones."""
_MARKUP_FIELDS = ("title", "description", "summary", "content")


def read_feed(file: PackedFile, encoding: str | None = None) -> Table:
    """Read a row from each RSS item or Atom entry. A field that repeats becomes a list."""
    path, items = file.path, []
    try:
        with file.open() as content:
            text = TextIOWrapper(content, encoding) if encoding else content
            for _, element in iterparse(text):
                if _local_name(element.tag) in ("item", "entry"):
                    items.append(_fields(element))
                    element.clear()
    except DefusedXmlException as error:
        raise InputError(
            f"{path} declares XML entities, which can expand without bound; remove its DOCTYPE"
        ) from error
    except InputError:
        raise
    except (LookupError, ParseError, ValueError) as error:
        raise InputError(
            f"{path} is truncated or not well-formed XML ({error}); "
            "export it again as UTF-8, with any & written as &amp;"
        ) from error
    if not any(items):
        raise InputError(f"{path} has no RSS <item> or Atom <entry>; give a Google Merchant feed")
    repeated = {name for item in items for name, values in item.items() if len(values) > 1}
    blank = dict.fromkeys(name for item in items for name in item)
    rows = [
        blank | {name: one if name in repeated else next(iter(one), None) for name, one in item}
        for item in map(dict.items, items)
    ]
    return replace(table_of_dicts(rows, str(path)), from_text=True)


def _fields(item: Element) -> dict[str, list[Any]]:
    """Return an item's values by field. Google's g:link wins over a plain link, and so on."""
    plain: dict[str, list[Any]] = defaultdict(list)
    google: dict[str, list[Any]] = defaultdict(list)
    generated = {}
    for child in item:
        name = _local_name(child.tag)
        if name == "link" and child.get("rel", "alternate") != "alternate":
            continue
        value = _value(child, name)
        if name in _GENERATED and isinstance(value, dict) and (text := value.get("content")):
            generated[_GENERATED[name]] = [text]
        if value is None:
            plain.setdefault(name, [])  # An empty <g:id/> must still count as an id column.
        elif _GOOGLE in child.tag:
            google[name].append(value)
        elif not (name in _ATOM_NAMES and plain["description"]):
            plain[_ATOM_NAMES.get(name, name)].append(value)
    fields = {**plain, **google}
    return fields | {name: text for name, text in generated.items() if not fields.get(name)}


def _value(element: Element, name: str) -> str | dict[str, str | None] | None:
    if len(element) and name not in _MARKUP_FIELDS:
        return {_local_name(part.tag): _text(part) for part in element}
    return _text(element) or element.get("href")


def _text(element: Element) -> str | None:
    return "".join(element.itertext()).strip() or None


@lru_cache
def _local_name(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def tidy_feed(table: Table, beside: Sequence[str] = ()) -> Table:
    """Respell `Image Link` as `image_link` and `in stock` as `in_stock`, if the table is a feed.

    A supplemental feed has too few columns to be recognised, so `beside` lists the main feed's.
    """
    table = _with_generated_text(table)
    names = {name: _attribute_name(name) for name in (*table.frame.columns, *table.given)}
    attributes = set(names.values())
    known = {*attributes, *beside}
    is_feed = {"id", "link"} <= known and known & {"availability", "image_link"}
    if not is_feed or len(attributes) < len(names):
        return table
    frame = table.frame.rename(names, strict=False)
    given = {names[name]: cells for name, cells in table.given.items()}
    if frame.schema.get("availability") == pl.String:
        frame = frame.with_columns(
            pl.col("availability").str.to_lowercase().str.replace_all(" ", "_")
        )
        if cells := given.get("availability"):
            pairs = zip(cells.values(), frame["availability"].gather([*cells.rows]), strict=True)
            tidied = [tidy if isinstance(value, str) else value for value, tidy in pairs]
            given["availability"] = Cells.of(tidied, cells.rows)
    unended = table.unended and (_attribute_name(table.unended[0]), table.unended[1])
    return replace(table, frame=frame, given=given, unended=unended)


def _with_generated_text(table: Table) -> Table:
    """Fill blank titles and description from `structured_title` and `structured_description`.

    A delimited feed writes such a cell as trained_algorithmic_media:"The title".
    """
    for column in table.frame.columns:
        usual = column[:1] in "sSg" and _GENERATED.get(_attribute_name(column).partition("(")[0])
        if not usual:
            continue
        opened = with_inner_columns(table, [f"{column}.content"])
        if (cells := opened.frame[opened.find([f"{column}.content"]) or column]).dtype != pl.String:
            continue
        cells = cells.str.replace(r"^(?:default|trained_algorithmic_media)?:", "")
        quoted = cells.str.extract(r'(?s)^"(.*)"$').str.replace_all('""', '"')
        name = table.find([usual]) or usual
        own = [table.frame[name].cast(pl.String)] if name in table.frame else []
        frame = table.frame.with_columns(pl.coalesce(*own, quoted, cells).alias(name))
        given = {key: one for key, one in table.given.items() if key != name}
        table = replace(table, frame=frame, given=given)
    return table


def _attribute_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.lower().removeprefix("g:"))
