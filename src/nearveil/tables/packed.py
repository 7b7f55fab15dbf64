"""Read a file of any length, gzip and zstd included, a block of whole lines at a time."""

import codecs
import gzip
import math
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader, BytesIO, RawIOBase
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from nearveil.errors import InputError
from nearveil.tables.locks import open_keeping_locks
from nearveil.tables.workbook import is_workbook, workbook_text

Kind = Literal["fvecs", "json", "npy", "npz", "parquet", "text", "xml"]

HEAD_BYTES = 65_536
LINE_BYTES = 4 << 20
"""The longest line that is read. It is above the 2 MB that Chrome allows a URL."""

_SIGNATURES: dict[bytes, Kind] = {b"PAR1": "parquet", b"\x93NUMPY": "npy"}
_ZIP = b"PK\x03\x04"
_ARCHIVES = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", _ZIP, b"BZh91AY")
SQLITE_SIGNATURE = b"SQLite format 3\0"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BINARY = (*_SIGNATURES, *_ARCHIVES, SQLITE_SIGNATURE, _OLD_OFFICE)
_JSON_START = re.compile(rb'\{\s*["}]|\[\s*([\[\]{"]|-?\d[\d.]*([eE][-+]?\d+)?\s*(,|\](?! \w)|$))')
_XML_START = re.compile(rb"<(\?xml|!|[\w:]+(\s+[\w:]+=|\s*>\s*<|\s*/>))")

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EXPANSION = 250
"""How many times its own size a file may unpack to. Real logs reach 5 to 50."""
FREE_EXPANSION_BYTES = 15 << 20
"""The size that any file may unpack to. It is less than a block, so no bomb is ever parsed."""
BLOCK_BYTES = 16 << 20

_UNPACKERS: dict[bytes, Callable[[BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # The skippable frame that pzstd writes first.
}


class ForeignFileError(InputError):
    """A file is not of the kind that the caller asked for, or it is empty."""


def content_kind(path: Path, head: bytes) -> Kind:
    """Detect a file's format. Raise ForeignFileError if it is empty or of an unknown format."""
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text and len(head) < HEAD_BYTES:
        raise ForeignFileError(f"{path} is empty; give a file with at least one row")
    if path.suffix.lower() == ".fvecs":  # The one format with no signature.
        return "fvecs"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if head.startswith(_ZIP) and b".npy" in head[:256]:
        return "npz"
    if head.startswith(_ARCHIVES):
        raise ForeignFileError(
            f"{path} is an archive, or a workbook that is not a whole .xlsx; "
            "unpack it, or save it as .xlsx or CSV UTF-8"
        )
    if head.startswith(_OLD_OFFICE):
        raise ForeignFileError(
            f"{path} is an old .xls workbook or has a password; save it as a plain .xlsx"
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
def reading(path: Path, encoding: str = "UTF-8") -> Iterator[None]:
    """Turn a failure to read or decode the file into an InputError."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        cause = (error.strerror or str(error)).lower()
        raise InputError(f"cannot read {path}: {cause}; give the path of a file") from error
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" (near {error.object[max(0, error.start - 20) : error.end + 10]!r})"
        raise InputError(
            f"{path} is not {encoding} text{near}; name its encoding, as in --encoding cp1252 or "
            'encoding="cp1252", or save it as UTF-8 ("CSV UTF-8" in a spreadsheet)'
        ) from error


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            f"{name[:40]!r} is not a text encoding; give --encoding or encoding= a name such as "
            "cp1252, latin-1 or shift_jis"
        ) from None


class PackedFile:
    """A file that may be compressed. `position` says how many of its bytes have been read.

    Its text is UTF-8 unless `encoding` names another codec. A workbook is read as CSV, from the
    sheet that `workbook_text` chooses by `sheet`, `usual_sheet` and `expected`.
    """

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        sheet: str | None = None,
        expected: Collection[str] = (),
        usual_sheet: str | None = None,
    ) -> None:
        if encoding is not None:
            check_encoding(encoding)
        self.path = path
        self.position = 0
        with reading(path), open_keeping_locks(path) as file:
            start = file.read(4)
            self.size = path.stat().st_size
        self._unpack = next((f for m, f in _UNPACKERS.items() if start.startswith(m)), None)
        self.compressed = self._unpack is not None
        self.is_workbook = start == _ZIP and is_workbook(path)
        self.notes: tuple[str, ...] = ()
        if self.is_workbook:
            most_bytes = max(FREE_EXPANSION_BYTES, EXPANSION * self.size)
            self._sheet, self.notes = workbook_text(path, most_bytes, sheet, expected, usual_sheet)
        elif sheet:
            raise InputError(f"{path} is not a workbook; leave out --sheet or sheet=")
        self._encoding: str | None = None
        with self.open() as content:
            self.head = content.read(HEAD_BYTES)
        # Excel's "Unicode text" and PowerShell write UTF-16, which its byte order mark states.
        if not encoding and self.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "UTF-16"
        if encoding and not self.is_workbook and not self.head.startswith(_BINARY):
            self._encoding = encoding
            with reading(path, encoding):
                self.head = self.head.decode(encoding, "replace").encode()

    @cached_property
    def kind(self) -> Kind:
        return "text" if self.is_workbook and self.head else content_kind(self.path, self.head)

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Open the file's unpacked bytes."""
        with reading(self.path, self._encoding or "UTF-8"), open_keeping_locks(self.path) as file:
            if self.is_workbook:
                yield BufferedReader(BytesIO(self._sheet))
            elif self._unpack is None:
                yield file
            else:
                with self._unpack(file) as unpacker:
                    yield BufferedReader(_Unpacking(self.path, file, unpacker))

    def chunks(self, size: int | None = None) -> Iterator[bytes]:
        """Yield the text as unchecked UTF-8, in chunks that may end in the middle of a line."""
        with self.open() as content:
            chunks = iter(lambda: content.read(_to_line_end(content, size or BLOCK_BYTES)), b"")
            if self._encoding:
                chunks = map(str.encode, codecs.iterdecode(chunks, self._encoding))
            for chunk in chunks:
                self.position = min(content.tell(), self.size)
                yield chunk

    def blocks(self, errors: str = "strict", size: int | None = None) -> Iterator[bytes]:
        """Yields valid UTF-8 in blocks of whole lines, with every line ending as \\n.

        The blocks stay bytes for Polars, because decoding them costs more than parsing them.
        """
        unended = b""
        for chunk in self.chunks(size):
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if end:
                yield self._tidy(unended + chunk[:end], errors)
            unended = chunk[end:] if end else unended + chunk
            self._refuse_enormous_lines(unended)
        if unended:
            yield self._tidy(unended, errors)

    def long_blocks(self, errors: str) -> Iterator[bytes]:
        """Yield larger blocks, for logs in which the fixed cost of each block matters.

        They stay under 32 MB, above which the C library maps fresh memory for each one.
        """
        return self.blocks(errors, BLOCK_BYTES if self.compressed else BLOCK_BYTES * 15 // 8)

    def text(self, most_bytes: float = math.inf) -> str:
        """Return the whole text, however long its lines are."""
        content = bytearray()
        for chunk in self.chunks():
            content += chunk
            if len(content) > most_bytes:
                raise InputError(
                    f"{self.path} is one document of over {most_bytes / 1e6:.0f} MB; "
                    "write it as JSON Lines, which may be of any length"
                )
        with reading(self.path):
            return content.decode("utf-8-sig")

    def lines(self) -> dict[int, str]:
        """Return the lines that are not blank, trimmed, by their line numbers from 1."""
        lines = b"".join(self.blocks()).decode().split("\n")
        return {number: text for number, line in enumerate(lines, 1) if (text := line.strip())}

    def first_lines(self, errors: str = "strict", size: int = HEAD_BYTES) -> list[str]:
        """Return enough of the first lines to detect a format."""
        return lines_of(b"".join(islice(self.blocks(errors, size), 2)))

    def cut_short(self, place: str = "") -> InputError:
        """Return the error for a file whose last row is incomplete."""
        return InputError(
            f"{self.path}{place} is truncated: its last row is cut short; copy it again, or else "
            "complete that row or remove it"
        )

    def _tidy(self, block: bytes, errors: str) -> bytes:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._refuse_enormous_lines(block)
        if block.isascii() or _is_plain_utf8(block):
            return block
        # Files that were joined end to end have a byte order mark at each seam.
        with reading(self.path):
            return block.decode("utf-8-sig", errors).replace("\n\ufeff", "\n").encode()

    def _refuse_enormous_lines(self, block: bytes) -> None:
        start = 0
        while len(block) - start > LINE_BYTES:
            start = block.rfind(b"\n", start, start + LINE_BYTES + 1) + 1
            if not start:
                raise InputError(
                    f"{self.path} has a line of over {LINE_BYTES >> 20} MB; "
                    "give a file with one record a line"
                )


def _is_plain_utf8(block: bytes) -> bool:
    """Whether a block is valid UTF-8 with no byte order mark. Small slices decode much faster."""
    slices = (block[at : at + HEAD_BYTES] for at in range(0, len(block), HEAD_BYTES))
    try:
        return not any("\ufeff" in text for text in codecs.iterdecode(slices, "utf-8"))
    except UnicodeError:
        return False


def lines_of(block: bytes) -> list[str]:
    """Return the lines of a block, with their endings."""
    return [line.decode() for line in block.splitlines(keepends=True)]


def _to_line_end(content: BufferedReader, size: int) -> int:
    """Extend a read's size to the end of a line, so that the chunk need not be cut and copied."""
    if not content.seekable():
        return size
    start = content.tell()
    content.seek(start + size)
    rest = len(content.readline(HEAD_BYTES))
    content.seek(start)
    return size + rest


class _Unpacking(RawIOBase):
    """Decompresses a file and stops a decompression bomb. `tell` counts compressed bytes."""

    def __init__(self, path: Path, packed: BufferedReader, unpacker: Any) -> None:
        self._path, self._packed, self._unpacker = path, packed, unpacker
        self._unpacked_bytes = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._packed.tell()

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._unpacker.readinto(buffer)
        except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            raise InputError(
                f"{self._path} is a truncated or damaged compressed file ({error}); copy it again"
            ) from error
        self._unpacked_bytes += count
        if self._unpacked_bytes > max(FREE_EXPANSION_BYTES, EXPANSION * self.tell()):
            raise InputError(
                f"{self._path} unpacks to over {EXPANSION} times its size, like a decompression "
                "bomb; if you trust it, unpack it first"
            )
        return count
