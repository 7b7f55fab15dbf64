"""The stored form of a profile. It is versioned MessagePack, and every size in it has a limit."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError

# The most of each thing that a profile may hold.
PAGES = 512
REMOVALS = 256
IMPRESSIONS = 2_048
BLOCKED = 1_024
LABEL_CHARACTERS = 120
ID_CHARACTERS = 512
FINGERPRINT_CHARACTERS = 128
KEY_DIGITS = 16
PROFILE_BYTES = 8 << 20
LAST_TIME = 1e10
"""The latest time allowed, in seconds. It is in 2286, which catches a time in milliseconds."""

MAGIC = b"nearveil profile "
_HEADER = MAGIC + b"2\n"
_HEADERS = (MAGIC + b"1\n", _HEADER)
"""Format 1 differs only in that its removals have no label and no time."""

_Time = Annotated[float, Meta(ge=0, le=LAST_TIME)]
_Key = Annotated[str, Meta(pattern=rf"\A[0-9a-f]{{{KEY_DIGITS}}}\Z")]
_Direction = Annotated[bytes, Meta(min_length=1, max_length=limits.DENSE_DIMENSIONS)]
_Label = Annotated[str, Meta(max_length=LABEL_CHARACTERS)]


class Reading(msgspec.Struct, array_like=True):
    """A page, and when it was last read."""

    direction: _Direction
    label: _Label
    time: _Time


class Removal(msgspec.Struct, array_like=True):
    """The record that keeps a removed interest from coming back. It holds no title."""

    keys: Annotated[tuple[_Key, ...], Meta(min_length=1, max_length=PAGES)]
    """The hashes of its pages' titles. The first gives the removal its id."""
    direction: _Direction
    cohesion: Annotated[float, Meta(ge=0, le=1)]
    """The length of the mean of its pages' unit vectors. It is 1 if they were all the same."""
    label: _Label = ""
    time: _Time | None = None


class State(msgspec.Struct):
    """All that a profile stores."""

    encoder: Annotated[str, Meta(max_length=FINGERPRINT_CHARACTERS)] = ""
    baseline: Annotated[float, Meta(ge=0, le=1)] = 0.0
    readings: Annotated[dict[_Key, Reading], Meta(max_length=PAGES)] = {}
    cutoff: Annotated[float, Meta(ge=-LAST_TIME, le=2 * LAST_TIME)] = -LAST_TIME
    """The highest priority of any page that was dropped because the profile was full."""
    removals: Annotated[list[Removal], Meta(max_length=REMOVALS)] = []
    impressions: Annotated[list[tuple[_Time, str | int]], Meta(max_length=IMPRESSIONS)] = []
    blocked: Annotated[set[_Label], Meta(max_length=BLOCKED)] = set()

    @property
    def dimensions(self) -> int | None:
        return next((len(part.direction) for part in self._directed()), None)

    def _directed(self) -> list[Reading | Removal]:
        return [*self.readings.values(), *self.removals]

    def __post_init__(self) -> None:
        if len({len(part.direction) for part in self._directed()}) > 1:
            raise ValueError("the vectors differ in length")
        if not all(any(part.direction) for part in self._directed()):
            raise ValueError("a vector is all zeros")


def encode(state: State) -> bytes:
    return _HEADER + msgspec.msgpack.encode(state, order="deterministic")


def decode(data: bytes) -> State:
    if not data.startswith(MAGIC):
        raise InputError("this is not a profile of interests; name another file")
    if not data.startswith(_HEADERS):
        raise InputError("this profile is from another release of nearveil; upgrade, or erase it")
    try:
        if len(data) <= PROFILE_BYTES:
            return msgspec.msgpack.decode(data[len(_HEADER) :], type=State)
    except (ValueError, RecursionError):
        pass
    raise InputError("this profile is damaged; erase it, and start a new one")


def pack_direction(vector: NDArray[Any]) -> bytes:
    """Quantise a vector's direction to a byte per dimension. It must not be all zeros."""
    return bytes(np.rint(vector / np.abs(vector).max() * 127).astype(np.int8).tobytes())


def unpack_directions(directions: list[bytes]) -> NDArray[np.float32]:
    """Turn one or more packed directions into a matrix of unit rows."""
    rows = np.frombuffer(b"".join(directions), np.int8).reshape(len(directions), -1)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)
