"""The bytes of one column of records, and of one record.

A cheating broker could make one record far slower to read than the others, and so learn when it
was fetched. In the formats here, size therefore bounds the time to read: each DEFLATE frame is a
single block, records are lines, and a record's digits and punctuation are counted before parsing.
"""

import hashlib
import math
import operator
import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec

DIGEST_BYTES = 16
MOST_INFLATION = 16
"""The highest compression ratio that a column may have."""

_FRAME_BYTES = 32_000  # zlib ends a block after 32,767 symbols, and never sooner
_MOST_MEMORY = 9
_MARKS = b'[]{},:"\\0123456789'
_NESTING = 32
_LEVELS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _LEVELS)


def digest_of(column: bytes) -> bytes:
    """Return the hash that the manifest lists for a column. Zero padding does not count."""
    return hashlib.sha256(column.rstrip(b"\0")).digest()[:DIGEST_BYTES]


def deflate(plain: bytes) -> bytes:
    """Compress into frames, each after its two-byte length. Each may refer to the one before."""
    frames = []
    for start in range(0, len(plain), _FRAME_BYTES):
        earlier = plain[max(start - _FRAME_BYTES, 0) : start]
        packer = zlib.compressobj(wbits=-zlib.MAX_WBITS, memLevel=_MOST_MEMORY, zdict=earlier)
        frame = packer.compress(plain[start : start + _FRAME_BYTES]) + packer.flush()
        frames.append(len(frame).to_bytes(2, "little") + frame)
    return b"".join(frames)


def inflate(column: bytes, most: int) -> bytes:
    """Invert `deflate` on a padded column. Raise ValueError if it would pass `most` bytes."""
    parts: list[bytes] = []
    start, plain = 0, b""
    while length := int.from_bytes(column[start : start + 2], "little"):
        frame, start = column[start + 2 : start + 2 + length], start + 2 + length
        # Each block costs a table of codes, so only a block that says it is the last is read.
        if not frame or not frame[0] & 1 or (parts and len(plain) < _FRAME_BYTES):
            raise ValueError("a frame is not a single whole block")
        unpacker, room = zlib.decompressobj(-zlib.MAX_WBITS, plain), min(most, _FRAME_BYTES)
        try:
            plain = unpacker.decompress(frame, room + 1)
        except zlib.error:
            raise ValueError("a frame cannot be inflated") from None
        if len(plain) > room or not unpacker.eof:
            raise ValueError("a frame is too long, or cut short")
        parts.append(plain)
        most -= len(plain)
    return b"".join(parts)


def marks_in(line: bytes) -> int:
    """Count a record's digits and punctuation, which are the bytes that are slow to parse."""
    return len(line) - len(line.translate(None, _MARKS))


def most_marks(lines: Sequence[bytes]) -> int:
    """Return the highest `marks_in` of these records. Each must end with a newline."""
    unmarked = b"".join(lines).translate(None, _MARKS).split(b"\n")
    return max(map(operator.sub, map(len, lines), map(len, unmarked))) - 1


def parse_record(line: bytes, fields: Sequence[str]) -> tuple[str | int, dict[str, Any]]:
    """Return a record's id and its other fields, or raise ValueError."""
    if _depth(line) > _NESTING:  # the parser would overflow a browser's stack
        raise ValueError("the record nests too deeply")
    values = _decoder.decode(line)
    record = values if isinstance(values, dict) else dict(zip(fields, values, strict=False))
    if type(key := record.pop(fields[0], None)) not in (str, int):
        raise ValueError("the record has no id")
    if isinstance(key, int) and not -(1 << 63) <= key < 1 << 64:  # no profile could store it
        raise ValueError("the id is out of range")
    return key, record


def hardest_record(length: int, marks: int) -> bytes:
    """Return a record of about this size that is as slow to parse as any can be."""
    slow = b",3e-308" * (marks // 5) + b",[]" * min(marks // 3, _NESTING)
    return b'["%b"%b]' % ("é€".encode() * (length // 5), slow)


def _depth(line: bytes) -> int:
    if (openings := line.count(b"[") + line.count(b"{")) <= _NESTING:
        return openings
    outside_texts = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = b"".join(outside_texts).translate(None, _NOT_BRACKETS)
    return max(accumulate(map(_LEVELS.__getitem__, brackets), initial=0))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is out of range")
    return number


# msgspec's own reading of some numbers, such as 1e308, is fifty times slower than Python's.
_decoder = msgspec.json.Decoder(list[Any] | dict[str, Any], float_hook=_finite)
