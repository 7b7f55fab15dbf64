"""A list of tags as people type it, or as an export writes it into one cell."""

import ast
import json
import re
from typing import Any

_SEPARATOR = re.compile(r"[,;|]")
_WRITTEN_LIST = re.compile(r"""\[[-\d\s,]*\]|[\[({]\s*["'].*[\])}]""", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


def split_tags(cell: str) -> list[Any]:
    """Split a cell into tags. It may also hold a list, as JSON or as Python or NumPy prints one."""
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
    """Split at separators. WooCommerce writes a backslash before a comma that is part of a tag."""
    if "\\," not in cell:
        return _SEPARATOR.split(cell)
    return [tag.replace("\\,", ",") for tag in re.split(r"(?<!\\),|[;|]", cell)]
