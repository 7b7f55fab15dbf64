"""Tell from a file's first bytes what it holds, and name what keeps it from being read."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from nearveil.errors import InputError

Kind = Literal["fvecs", "json", "npy", "npz", "parquet", "text", "xml"]

HEAD_BYTES = 65_536
LINE_BYTES = 4 << 20
"""Above the 2 MB that Chrome allows a URL."""

_SIGNATURES: dict[bytes, Kind] = {b"PAR1": "parquet", b"\x93NUMPY": "npy"}
_ARCHIVES = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04", b"BZh91AY")
_JSON_START = re.compile(rb'\{\s*["}]|\[\s*[-\d\[\]{"]')
_XML_START = re.compile(rb"<(\?xml|!|[\w:]+(\s+[\w:]+=|\s*>\s*<|\s*/>))")


class ForeignFileError(InputError):
    """A file holds nothing of the kind that was asked for."""


def content_kind(path: Path, head: bytes) -> Kind:
    """Raises ForeignFileError for a file that is empty or of no format that we read."""
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text and len(head) < HEAD_BYTES:
        raise ForeignFileError(f"{path} is empty; give a file with at least one row")
    if path.suffix.lower() == ".fvecs":  # The one format with no signature.
        return "fvecs"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if head.startswith(b"PK\x03\x04") and b".npy" in head[:256]:
        return "npz"
    if head.startswith(_ARCHIVES):
        raise ForeignFileError(
            f"{path} is an archive or a workbook; unpack it, or save it as CSV UTF-8"
        )
    if b"\0" in head or head.startswith(b"%PDF"):
        raise ForeignFileError(
            f"{path} is neither Unicode text nor a binary format that nearveil reads; "
            "save it as CSV UTF-8, JSON Lines or Parquet"
        )
    if _XML_START.match(text):
        return "xml"
    is_json = _JSON_START.match(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return "json" if is_json else "text"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or decode the file into an InputError."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        cause = (error.strerror or str(error)).lower()
        raise InputError(f"cannot read {path}: {cause}; give the path of a file") from error
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10]
        raise InputError(
            f"{path} is not {error.encoding.upper()} text (near {near!r}); save it as UTF-8 "
            '("CSV UTF-8" in a spreadsheet)'
        ) from error
