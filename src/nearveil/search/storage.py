"""Reads and writes the index file: a preamble, a MessagePack header, then checksummed sections.

Sections are read on demand and checked each time, so a file that changes after it was opened is
refused and never served.
"""

import os
import struct
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock
from xxhash import xxh3_128, xxh3_128_digest

from nearveil.core.blobs import Blob, Bytes, aligned
from nearveil.core.files import check_output, lock_beside, remove_drafts, replacing
from nearveil.core.work import on_threads
from nearveil.errors import DamagedIndexError, InputError, MessageError

FORMAT = 2
SOURCE = "source/"
_MAGIC = b"nearveil"
_PREAMBLE = struct.Struct("<8sII16s")  # magic, format, the header's length and checksum
_CHECK_BYTES = 1 << 19  # stays in the cache between the read and the hash

Sections = Mapping[str, Blob]
_Header = dict[str, tuple[Annotated[int, msgspec.Meta(ge=0)], bytes]]  # lengths and checksums


class Contents(dict[str, Blob]):
    """The sections of a file by name, with the number of the file's format."""

    def __init__(self, format: int) -> None:
        self.format = format


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds a file which is not an index."""
    check_output(path)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) in (_MAGIC, b""):
                return
    if path.exists():
        raise InputError(f"{path} exists and is not an index; name a new file for the index")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Lock an index against other writers. Hold the lock from opening an index to saving it."""
    path = Path(path).resolve()
    with FileLock(lock_beside(path), is_singleton=True) if path.is_file() else nullcontext():
        yield


def write(path: Path, sections: Sections, *, private: bool) -> None:
    """Write an index file atomically.

    A private file is readable by its owner alone, from its first byte. If it replaces an index that
    was private too, it keeps that file's permissions.
    """
    check_destination(path)
    header = msgspec.msgpack.encode({name: (b.size, b.digest) for name, b in sections.items()})
    with writing(path):
        remove_drafts(path.resolve())
        gains_secrets = private and not _is_private_file(path)
        with replacing(path.resolve(), private=gains_secrets, keep_group=True) as file:
            file.write(
                _PREAMBLE.pack(_MAGIC, FORMAT, len(header), xxh3_128_digest(header)) + header
            )
            for data in on_threads(lambda blob: blob.read(), sections.values()):
                file.write(data.data)


def source_in(sections: Sections) -> Sections:
    """Return the sections that hold the catalogue, without their prefix."""
    own = (name for name in sections if name.startswith(SOURCE))
    return {name.removeprefix(SOURCE): sections[name] for name in own}


def is_private(sizes: Mapping[str, int]) -> bool:
    """Tell from the sections' sizes whether a file holds a secret model or real users' queries."""
    return bool(sizes.get("model") or sizes.get("source/queries"))


def _is_private_file(path: Path) -> bool:
    try:
        header, _ = _read_header(_File(path), path)
    except InputError:
        return False
    return is_private({name: size for name, (size, _) in header.items()})


def read(path: Path, *, check_all: bool = True) -> Contents:
    """Open a file's sections. Without `check_all`, only the file's length is checked at first."""
    file = _File(path)
    header, start = _read_header(file, path)
    sections = Contents(_PREAMBLE.unpack(file.start)[1])
    for name, (length, digest) in header.items():
        if check_all:
            file.check(start, length, digest)
        sections[name] = Blob(length, digest, partial(file.read, start, length, digest))
        start += length
    if start != file.size:
        raise damaged(path, "it has bytes past its end" if start < file.size else "it is cut short")
    return sections


def _read_header(file: "_File", path: Path) -> tuple[_Header, int]:
    """Return the header and the offset at which the sections start."""
    preamble = file.start
    if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
        raise DamagedIndexError(f"{path} is not an index; make one with `nearveil build`")
    _, version, length, digest = _PREAMBLE.unpack(preamble)
    if not 1 <= version <= FORMAT:
        raise DamagedIndexError(
            f"{path} is an index of format {version} and this release reads formats "
            f"up to {FORMAT}; upgrade nearveil"
        )
    try:
        header = msgspec.msgpack.decode(
            file.read(_PREAMBLE.size, length, digest).data, type=_Header
        )
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise damaged(path, "its header cannot be read") from None
    return header, _PREAMBLE.size + length


@contextmanager
def fitting_together(path: Path) -> Iterator[None]:
    """Report the file as damaged if its sections pass their checksums but disagree."""
    try:
        yield
    except DamagedIndexError:
        raise
    except (KeyError, ValueError, RecursionError, MessageError):
        raise damaged(path, "its parts do not fit together") from None


def damaged(path: Path | str, cause: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} is damaged: {cause}; copy it again or build it again")


class _File:
    """An open index file. It stays open while any section is in use, even if it is replaced."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}; name a file made by `nearveil build`"
            ) from None
        weakref.finalize(self, self._file.close)
        self._path, self._lock = path, threading.Lock()
        self.start = self._file.read(_PREAMBLE.size)
        self.size = self._file.seek(0, 2)

    def read(self, start: int, length: int, digest: bytes) -> Bytes:
        data = aligned(min(length, self.size))
        self._scan(start, length, digest, data)
        return data

    def check(self, start: int, length: int, digest: bytes) -> None:
        self._scan(start, length, digest, aligned(_CHECK_BYTES))

    def _scan(self, start: int, length: int, digest: bytes, buffer: Bytes) -> None:
        """Read a section and verify its checksum. A buffer shorter than the section is reused."""
        if start + length > self.size:
            raise damaged(self._path, "it is cut short")
        checksum = xxh3_128()
        for done in range(0, length, _CHECK_BYTES):
            part = buffer[done % len(buffer) :][: min(_CHECK_BYTES, length - done)].data
            with self._lock:
                self._file.seek(start + done)
                checksum.update(part[: self._file.readinto(part)])
        if checksum.digest() != digest:
            raise damaged(self._path, "a checksum does not match")
