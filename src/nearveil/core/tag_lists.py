"""A list of tags as people type it, or as an export writes it into one cell."""

import ast
import json
import re
from typing import Any

_SEPARATOR = re.compile(r"[,;|]")
_WRITTEN_LIST = re.compile(r"""\[[-\d\s,]*\]|[\[({]\s*["'].*[\])}]""", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


def split_tags(cell: str) -> list[Any]:
    """Exports also write a list into a cell, as JSON or as Python and NumPy print it."""
    if not _WRITTEN_LIST.fullmatch(cell):
        return _split(cell)
    try:
        return list(json.loads(cell))
    except (RecursionError, ValueError):
        pass
    try:
        quoted = [ast.literal_eval(text) for text in _QUOTED.findall(cell)]
        return quoted or _SEPARATOR.split(cell[1:-1])
    except (SyntaxError, ValueError):
        return _SEPARATOR.split(cell)


def _split(cell: str) -> list[str]:
    """WooCommerce keeps a comma inside a tag by a backslash before it."""
    if "\\," not in cell:
        return _SEPARATOR.split(cell)
    return [tag.replace("\\,", ",") for tag in re.split(r"(?<!\\),|[;|]", cell)]
