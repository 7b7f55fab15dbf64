"""Read a file of any length, gzip and zstd included, a block of whole lines at a time."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase, TextIOWrapper
from pathlib import Path
from typing import Any

from nearveil.errors import InputError
from nearveil.tables.files import HEAD_BYTES, reading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINE_CHARACTERS = 4 << 20
"""Above the 2 MB that Chrome allows a URL."""
EXPANSION = 250
"""How many times its own size a file may unpack to. Real logs reach 5 to 50."""
FREE_EXPANSION_BYTES = 32 << 20
"""What any file may unpack to."""
BLOCK_CHARACTERS = 16 << 20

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
        with reading(path), path.open("rb") as file:
            start = file.read(4)
            self.size = path.stat().st_size
        self._unpack = next((f for m, f in _UNPACKERS.items() if start.startswith(m)), None)
        with self.open() as content:
            self.head = content.read(HEAD_BYTES)

    @property
    def compressed(self) -> bool:
        return self._unpack is not None

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """The unpacked bytes."""
        with reading(self.path), self.path.open("rb") as file:
            if self._unpack is None:
                yield file
            else:
                with self._unpack(file) as unpacker:
                    yield BufferedReader(_Unpacking(self.path, file, unpacker))

    def blocks(self, errors: str = "strict", size: int | None = None) -> Iterator[str]:
        """UTF-8 text in which every line ending reads as \\n. No line spans two blocks."""
        with self.open() as content, TextIOWrapper(content, "utf-8-sig", errors) as text:
            while block := text.read(size or BLOCK_CHARACTERS):
                block += text.readline(LINE_CHARACTERS + 1)
                self._refuse_enormous_lines(block)
                self.position = content.tell()
                yield block

    def first_lines(self, errors: str = "strict") -> list[str]:
        """Enough lines to tell a format by."""
        return lines_of(next(self.blocks(errors, HEAD_BYTES), ""))

    def _refuse_enormous_lines(self, block: str) -> None:
        start = 0
        while len(block) - start > LINE_CHARACTERS:
            start = block.rfind("\n", start, start + LINE_CHARACTERS + 1) + 1
            if not start:
                raise InputError(
                    f"{self.path} has a line of over {LINE_CHARACTERS:,} characters; "
                    "give a file with one record a line"
                )


def lines_of(block: str) -> list[str]:
    """Lines with their endings. Unlike `splitlines`, it leaves a title's form feed alone."""
    *whole, last = block.split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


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
