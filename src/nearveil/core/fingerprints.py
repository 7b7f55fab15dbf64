"""Fingerprints, which tell whether a client and an index use the same text encoder.

A model whose files we can read is named by their SHA-256 digest, and two digests must be equal.
A function is known only by the vectors that it gives, and those differ a little from one machine to
the next. Any rounding has edges, so no digest of them would be stable. Its fingerprint is instead
a *sketch* that is compared within a tolerance: each of 15 probe texts' unit vectors is projected on
4 fixed directions of plus and minus ones, and each projection is kept as a byte.

If two vectors lie d apart, their projections differ by about d. A difference under 2/32 always
passes, and one over 3/32 never does. So models whose vectors have a cosine of 0.9999 match, as
half precision leaves them, and at 0.995 all 60 projections agree less than once in a billion times.

Prompts alter a fingerprint. A passage prompt replaces its last 8 digits, which must be equal.
A query prompt shapes no stored vector, so it only adds 16 digits to a digest, which ads ignore.
A sketch has no room for more, and there both prompts go into the last 8.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import EncoderMismatchError

PROBES = 15
_DIRECTIONS = 4
_STEPS_A_UNIT = 32
_TOLERANCE = 2
_SKETCH = re.compile(rf"([0-9a-f]{{{2 * PROBES * _DIRECTIONS}}})([0-9a-f]{{8}})")
_WITH_QUERY_PROMPT = re.compile("([0-9a-f]{64})[0-9a-f]{16}")
_DIGEST_DIGITS = 64


def sketch_of(probes: Sequence[str], vectors: NDArray[Any]) -> str:
    """Return the fingerprint of an encoder that gives these unit vectors for the probe texts.

    It holds the 60 projections, and then a digest of the probe texts and the number of dimensions,
    which must match exactly.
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


def same_items(one: str, other: str) -> bool:
    """Whether two encoders give the same vectors for items and pages. Query prompts may differ."""
    return same_encoder(_without_query_prompt(one), _without_query_prompt(other))


def with_prompts(fingerprint: str, query: str, passage: str) -> str:
    """The fingerprint of this model when it is given prompts, of which one may be empty."""
    model, tail = fingerprint[:-8], fingerprint[-8:]
    if len(fingerprint) != _DIGEST_DIGITS:
        return model + _digits(8, tail, query, passage)
    return (
        model + (_digits(8, tail, passage) if passage else tail) + _digits(16, query) * bool(query)
    )


def check_prompts(own: str, wanted: str) -> None:
    """Raise an error that names the prompts, if two fingerprints differ only in their prompts."""
    own, wanted = _without_query_prompt(own), _without_query_prompt(wanted)
    if own[:-8] and same_encoder(own[:-8] + wanted[-8:], wanted):
        raise EncoderMismatchError(
            "this model made the stored vectors, but with other prompts; give the same "
            "--query-prompt and --passage-prompt, or query_prompt= and passage_prompt= to "
            "load_encoder, where '' means none"
        )


def _without_query_prompt(fingerprint: str) -> str:
    return match[1] if (match := _WITH_QUERY_PROMPT.fullmatch(fingerprint)) else fingerprint


def _digits(count: int, *texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:count]


def _steps(digits: str) -> NDArray[np.int16]:
    return np.frombuffer(bytes.fromhex(digits), np.int8).astype(np.int16)
