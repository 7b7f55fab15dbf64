"""Read a file of any length, gzip and zstd included, a block of whole lines at a time."""

import gzip
import math
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader, RawIOBase
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings

from nearveil.errors import InputError
from nearveil.tables.files import HEAD_BYTES, LINE_BYTES, Kind, content_kind, reading
from nearveil.tables.locks import open_keeping_locks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EXPANSION = 250
"""How many times its own size a file may unpack to. Real logs reach 5 to 50."""
FREE_EXPANSION_BYTES = 15 << 20
"""What any file may unpack to. It is under a block, so a bomb is refused before it is parsed."""
BLOCK_BYTES = 16 << 20

_UNPACKERS: dict[bytes, Callable[[BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # The skippable frame that pzstd writes first.
}


class PackedFile:
    """A file that may be compressed, and that knows how far it has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        with reading(path), open_keeping_locks(path) as file:
            start = file.read(4)
            self.size = path.stat().st_size
        self._unpack = next((f for m, f in _UNPACKERS.items() if start.startswith(m)), None)
        self.compressed = self._unpack is not None
        with self.open() as content:
            self.head = content.read(HEAD_BYTES)
        # Excel's "Unicode text" and PowerShell write UTF-16, which its byte order mark states.
        text, self._encoding = webencodings.decode(self.head, webencodings.UTF8)
        if self._encoding is not webencodings.UTF8:
            self.head = text.encode()

    @cached_property
    def kind(self) -> Kind:
        return content_kind(self.path, self.head)

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """The unpacked bytes."""
        with reading(self.path), open_keeping_locks(self.path) as file:
            if self._unpack is None:
                yield file
            else:
                with self._unpack(file) as unpacker:
                    yield BufferedReader(_Unpacking(self.path, file, unpacker))

    def chunks(self, size: int | None = None) -> Iterator[bytes]:
        """The text as UTF-8, unchecked and cut anywhere."""
        with self.open() as content:
            chunks = iter(lambda: content.read(_to_line_end(content, size or BLOCK_BYTES)), b"")
            if self._encoding is not webencodings.UTF8:
                texts, _ = webencodings.iter_decode(chunks, self._encoding, "strict")
                chunks = map(str.encode, texts)
            for chunk in chunks:
                self.position = content.tell()
                yield chunk

    def blocks(self, errors: str = "strict", size: int | None = None) -> Iterator[bytes]:
        """UTF-8 in which every line ending reads as \\n. No line spans two blocks.

        They stay bytes for Polars: decoding and encoding them costs more than parsing them.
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

    def text(self, most_bytes: float = math.inf) -> str:
        """The whole text, however long its lines."""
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
        """The whole text's lines that are not blank, trimmed, by their numbers from 1."""
        lines = b"".join(self.blocks()).decode().split("\n")
        return {number: text for number, line in enumerate(lines, 1) if (text := line.strip())}

    def first_lines(self, errors: str = "strict", size: int = HEAD_BYTES) -> list[str]:
        """Enough lines to tell a format by."""
        return lines_of(b"".join(islice(self.blocks(errors, size), 2)))

    def cut_short(self, place: str = "") -> InputError:
        return InputError(
            f"{self.path}{place} is truncated: its last row is cut short; copy it again, or else "
            "complete that row or remove it"
        )

    def _tidy(self, block: bytes, errors: str) -> bytes:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._refuse_enormous_lines(block)
        if block.isascii():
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


def lines_of(block: bytes) -> list[str]:
    """The lines of a block, with their endings."""
    return [line.decode() for line in block.splitlines(keepends=True)]


def _to_line_end(content: BufferedReader, size: int) -> int:
    """A chunk that ends with a line needs no cutting and joining, which copy all of it."""
    if not content.seekable():
        return size
    start = content.tell()
    content.seek(start + size)
    rest = len(content.readline(HEAD_BYTES))
    content.seek(start)
    return size + rest


class _Unpacking(RawIOBase):
    """Unpacked bytes, whose position is that in the packed file."""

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
