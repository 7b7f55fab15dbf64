"""Fingerprints, which tell whether a client and an index use the same text encoder.

If we can read a model's files, its fingerprint is their SHA-256 digest, which must match exactly. A
user's function is known only by the vectors that it returns. Those differ a little between
machines, so no digest of them would be stable, even after rounding. Its fingerprint is instead a
*sketch*, which is compared within a tolerance. To make one, the unit vectors of 15 fixed texts are
each projected on 4 fixed directions of plus and minus ones, and each projection is kept as a byte.

If two vectors lie d apart, their projections differ by about d. A difference under 2/32 always
passes, and one over 3/32 never does. So vectors with a cosine of 0.9999 match, as a model's do in
half precision. At 0.995, all 60 projections agree less than once in a billion times.

Prompts alter a fingerprint. A passage prompt replaces its last 8 digits, which must be equal. A
query prompt changes no stored vector, so it only appends 16 digits to a digest, and ads ignore
those. A sketch has no room for more digits, so both prompts go into its last 8.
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
    """Return the model's fingerprint when it uses these prompts. One of them may be empty."""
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
