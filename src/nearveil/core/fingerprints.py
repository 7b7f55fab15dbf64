"""Whether two fingerprints name the same text encoder.

A model whose files we can read is named by their SHA-256 digest, and two digests must be equal.
A function is known only by the vectors that it gives, and those differ a little from one machine to
the next. Any rounding has edges, so no digest of them would be stable. Its fingerprint is instead
a *sketch* that is compared within a tolerance: each of 15 probe texts' unit vectors is projected on
4 fixed directions of plus and minus ones, and each projection is kept as a byte.

If two vectors lie d apart, their projections differ by about d. A difference under 2/32 always
passes, and one over 3/32 never does. So models whose vectors have a cosine of 0.9999 match, as
half precision leaves them, and at 0.995 all 60 projections agree less than once in a billion times.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROBES = 15
_DIRECTIONS = 4
_STEPS_A_UNIT = 32
_TOLERANCE = 2
_SKETCH = re.compile(rf"([0-9a-f]{{{2 * PROBES * _DIRECTIONS}}})([0-9a-f]{{8}})")


def sketch_of(probes: Sequence[str], vectors: NDArray[Any]) -> str:
    """The fingerprint of an encoder that gives these unit vectors for the probes.

    It is the 60 projections, and then a digest of what must be equal: the probes and dimensions.
    """
    dimensions = vectors.shape[1]
    stream = hashlib.shake_128("\0".join([str(dimensions), *probes]).encode(errors="replace"))
    bits = np.frombuffer(stream.digest(PROBES * _DIRECTIONS * dimensions), np.uint8) & 1
    directions = bits.reshape(PROBES, _DIRECTIONS, dimensions) * 2.0 - 1
    steps = np.rint(np.einsum("pd,pnd->pn", vectors, directions) * _STEPS_A_UNIT)
    return steps.clip(-127, 127).astype(np.int8).tobytes().hex() + stream.hexdigest(4)


def same_encoder(one: str, other: str) -> bool:
    """Whether vectors from the encoders with these fingerprints can be compared."""
    first, second = _SKETCH.fullmatch(one), _SKETCH.fullmatch(other)
    if not (first and second):
        return one == other
    gaps = np.abs(_steps(first[1]) - _steps(second[1]))
    return first[2] == second[2] and bool(gaps.max() <= _TOLERANCE)


def _steps(digits: str) -> NDArray[np.int16]:
    return np.frombuffer(bytes.fromhex(digits), np.int8).astype(np.int16)
