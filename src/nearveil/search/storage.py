"""The index file: a preamble, a MessagePack header, then checksummed sections to map."""

import mmap
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.errors import DamagedIndexError, InputError
from nearveil.files import replacing

FORMAT = 1
_MAGIC = b"nearveil"
_PREAMBLE = struct.Struct("<8sIII")  # magic, format, the header's length and CRC-32
_ALIGNMENT = 4096

Sections = Mapping[str, NDArray[np.int8]]
_Header = dict[str, tuple[int, int]]  # each section's length and CRC-32, in the file's order


def check_destination(path: Path) -> None:
    """Refuse a place where no index can go, or where it would replace something else."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) in (_MAGIC, b""):
                return
    if path.exists():
        raise InputError(f"{path} exists and is not an index; name a new file for the index")


def write(path: Path, sections: Sections, *, private: bool) -> None:
    """Write a whole index. A private one is readable by its owner alone, from its first byte."""
    check_destination(path)
    header = msgspec.msgpack.encode(
        {name: (len(data), zlib.crc32(data.data)) for name, data in sections.items()}
    )
    with replacing(path.resolve(), private=private) as file:
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT, len(header), zlib.crc32(header)) + header)
        for data in sections.values():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(data.data)


def read(path: Path) -> Sections:
    """Map the sections read-only, having checked every byte of them."""
    mapped = _map(path)
    view = memoryview(mapped)
    _, version, length, checksum = _PREAMBLE.unpack_from(view)
    if version != FORMAT:
        raise DamagedIndexError(
            f"{path} is an index of format {version} and this release reads format {FORMAT}; "
            "upgrade nearveil"
        )

    def checked(start: int, length: int, checksum: int) -> memoryview:
        part = view[start : start + length]
        if len(part) < length:
            raise damaged(path, "it is cut short")
        if zlib.crc32(part) != checksum:
            raise damaged(path, "a checksum does not match")
        return part

    try:
        header = msgspec.msgpack.decode(checked(_PREAMBLE.size, length, checksum), type=_Header)
    except msgspec.DecodeError:
        raise damaged(path, "its header cannot be read") from None
    sections, end = {}, _PREAMBLE.size + length
    for name, (length, checksum) in header.items():
        start = end + -end % _ALIGNMENT
        sections[name] = np.frombuffer(checked(start, length, checksum), np.int8)
        end = start + length
    return sections


def damaged(path: Path, cause: str) -> DamagedIndexError:
    return DamagedIndexError(f"{path} is damaged: {cause}; copy it again or build it again")


def _map(path: Path) -> mmap.mmap:
    try:
        with path.open("rb") as file:
            start = file.read(_PREAMBLE.size)
            if len(start) < _PREAMBLE.size or not start.startswith(_MAGIC):
                raise DamagedIndexError(f"{path} is not an index; make one with `nearveil build`")
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; name a file made by `nearveil build`"
        ) from None
    with suppress(AttributeError, OSError):  # only some systems map files in huge pages
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return mapped
