"""Read a log while it is being written: from a pipe, or from files that grow and are rotated.

New lines are gathered into pieces. Each piece is saved under the log's header as a small private
file, so every format is read by the same code as a whole log is.
"""

import os
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from queue import Empty, Queue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import BinaryIO

from nearveil.errors import InputError
from nearveil.tables.packed import LINE_BYTES, reading
from nearveil.visits.sources import OWN_USER

STANDARD_INPUT = Path("-")

_PAUSE_SECONDS = 1.0
_PIECE_BYTES = 32 << 20
_READ_BYTES = 1 << 16
_MARK_BYTES = 256
_HEADER_BYTES = 1 << 16
# gzip, zstd, Parquet, SQLite, UTF-16 and a JSON document cannot be cut at the end of a line.
_WHOLE = re.compile(
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18|PAR1|SQLite format|\xff\xfe|\xfe\xff"
    rb"|\s*\[\s*(\{|$)|\s*\{\s*\n"
)
_DIRECTIVE = re.compile(rb"^#(\w{1,20})[^\n]*\n", re.MULTILINE)
_TIME = re.compile(rb"\d{4}|\d[:/]\d")


def pieces(paths: Sequence[Path], pipe: BinaryIO) -> Generator[Path | None, None, None]:
    """Yield a temporary file for each piece of new lines, and None after a second with none.

    Each file is deleted when the next is asked for. Files are followed from their start and without
    end. The path "-" means `pipe`, which is read until it is closed.
    """
    with TemporaryDirectory(prefix="nearveil-") as name, ExitStack() as stack:
        if STANDARD_INPUT in paths:
            if len(paths) > 1:
                raise InputError("- is standard input; give it alone, or give only files")
            # A buffered read that is still waiting would keep Python from exiting.
            yield from _piped(getattr(pipe, "raw", pipe).read, Path(name) / OWN_USER)
            return
        tails = [stack.enter_context(closing(_Tail(path))) for path in paths]
        for whole in (tail for tail in tails if tail.is_whole):
            yield whole.path
        while True:
            started, is_behind, is_silent = time.monotonic(), False, True
            for tail in (tail for tail in tails if not tail.is_whole):
                lines = tail.read()
                is_behind |= len(lines) > _PIECE_BYTES // 2
                is_silent &= not lines
                yield from _saved(lines, Path(name) / tail.path.name)
            if is_silent:
                yield None
            if not is_behind:
                time.sleep(max(0, started + _PAUSE_SECONDS - time.monotonic()))


class _Lines:
    """Cuts one log's bytes at the ends of lines, and puts its header above each piece."""

    def __init__(self) -> None:
        self._rest, self._header, self._has_records = b"", b"", False
        self._directives: dict[bytes, bytes] = {}

    def take(self, data: bytes, *, is_last: bool = False) -> bytes:
        data = self._rest + data
        end = len(data) if is_last else data.rfind(b"\n") + 1
        lines, self._rest = data[:end], data[end : end + LINE_BYTES // 2]
        # Every record has a time, so the lines above the first that shows one are the header.
        while lines and not self._has_records:
            line, _, later = lines.partition(b"\n")
            if line.startswith(b"#") and _DIRECTIVE.match(line + b"\n") and not self._header:
                self._note_directives(line + b"\n")
            elif _TIME.search(line) or len(self._header) > _HEADER_BYTES:
                self._has_records = True
                break
            elif line.strip():
                self._header += line + b"\n"
            lines = later
        if not lines.strip():
            return b""
        piece = b"".join([*self._directives.values(), self._header, lines])
        if self._directives:
            self._note_directives(lines)
        return piece

    def _note_directives(self, lines: bytes) -> None:
        """Remember lines such as #fields, which Zeek and W3C logs may restate at any point."""
        for found in _DIRECTIVE.finditer(lines):
            if found[1] in self._directives or len(self._directives) < 30:
                self._directives[found[1]] = found[0]


class _Tail:
    """Follows the file at one path, even when that file is rotated or truncated."""

    _place: int
    _mark: bytes
    """The last few bytes that were read. If they change, the file has been truncated."""
    _lines: _Lines

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file; follow files, or give - for standard input")
        with reading(path):
            self._file = path.open("rb", buffering=0)
        self.is_whole = bool(_WHOLE.match(self._file.read(_MARK_BYTES)))
        self._start()

    def close(self) -> None:
        self._file.close()

    def read(self) -> bytes:
        """Return the next whole lines under their header, or b"" if there are none yet."""
        # A log that was emptied may already have grown past our place, so its size cannot tell.
        self._file.seek(self._place - len(self._mark))
        if self._file.read(len(self._mark)) != self._mark:
            self._start()
        successor = self._has_successor()
        if data := self._file.read(_PIECE_BYTES):
            self._place += len(data)
            self._mark = (self._mark + data[-_MARK_BYTES:])[-_MARK_BYTES:]
            return self._lines.take(data)
        if not successor:
            return b""
        last = self._lines.take(b"", is_last=True)
        with suppress(FileNotFoundError):
            old, self._file = self._file, self.path.open("rb", buffering=0)
            old.close()
            self._start()
        return last

    def _start(self) -> None:
        self._place, self._mark, self._lines = self._file.seek(0), b"", _Lines()

    def _has_successor(self) -> bool:
        """Return whether a new file at the path has data. Until then, the old one may grow."""
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self._file.fileno()))


def _piped(read: Callable[[int], bytes], path: Path) -> Iterator[Path | None]:
    first = read(_READ_BYTES)
    if _WHOLE.match(first):
        with path.open("wb") as file:
            file.writelines(chain([first], iter(lambda: read(_READ_BYTES), b"")))
        yield path
        return
    queue: Queue[bytes | OSError] = Queue(_PIECE_BYTES // _READ_BYTES)
    queue.put(first)
    Thread(target=_pump, args=(read, queue), daemon=True).start()
    lines, is_last = _Lines(), False
    while not is_last:
        parts: list[bytes] = []
        size, deadline = 0, time.monotonic() + _PAUSE_SECONDS
        with suppress(Empty):
            while not is_last and size < _PIECE_BYTES:
                part = queue.get(timeout=max(0, deadline - time.monotonic()))
                if isinstance(part, OSError):
                    raise part
                parts.append(part)
                size, is_last = size + len(part), not part
        if not parts:
            yield None
        yield from _saved(lines.take(b"".join(parts), is_last=is_last), path)


def _pump(read: Callable[[int], bytes], queue: Queue[bytes | OSError]) -> None:
    try:
        for part in iter(lambda: read(_READ_BYTES), b""):
            queue.put(part)
        queue.put(b"")
    except OSError as error:
        queue.put(error)


def _saved(lines: bytes, path: Path) -> Iterator[Path]:
    if lines:
        path.write_bytes(lines)
        yield path
        path.unlink()
