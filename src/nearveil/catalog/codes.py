"""Find the fields that hold an item's codes, such as its GTIN, so that a search can match them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nearveil.catalog.nested import value_inside
from nearveil.tables import name_key

_NUMBER = "(number|num|no|nr|nummer|code|id)"
_CODE = re.compile(
    "(g|variant|product|item|article|seller|merchant|parent|manufacturers?|mfr|mfg|oem)*"
    rf"((gtin|ean|upc[ae]?|isbn|issn|barcode|asin|mpn|sku|model)\d*{_NUMBER}?"
    f"|(part|article|art|artikel|hersteller|catalog|catalogue|style){_NUMBER}"
    "|(item|product)(number|no|nr|code))s?"
)


def code_fields(names: Iterable[str]) -> tuple[str, ...]:
    """Return the names of the fields that hold codes. A nested field has a dotted name."""
    return tuple(
        name
        for name in names
        if any(_CODE.fullmatch(name_key(own)) for own in (name, name.rpartition(".")[2]))
    )


def codes_in(record: dict[str, Any], names: Iterable[str]) -> Iterator[str]:
    """Yield, as text, each code that a record holds in the named fields."""
    for name in names:
        cell = value_inside(record, name) if "." in name else record.get(name)
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, float) and value.is_integer():
                yield str(int(value))
            elif isinstance(value, str | int):
                yield str(value)
