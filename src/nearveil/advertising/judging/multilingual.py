"""Score text in other languages for sensitive subjects, with a multilingual encoder.

Such an encoder gives a title and its translations similar vectors, so English examples train a
judge for every language that it knows. The judge is fitted on first use. It is ridge regression on
a title's similarity to a subset of the examples, the landmarks. Its leave-one-out scores have a
closed form and set its threshold, so no setting depends on the encoder.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from nearveil.advertising.judging.array_cache import cached_arrays
from nearveil.advertising.judging.english import Scores
from nearveil.advertising.judging.examples import SHARPNESS, TITLES_FILE, examples, kernel
from nearveil.core.rows import blocks, unit_rows
from nearveil.text.encoder import Embeddings, Encoder, fingerprint_of

_RIDGE = 0.3
_LANDMARKS = 2_500
"""The size of that subset. Using every example would take a minute and a gigabyte to fit."""
_SENSITIVE_PASSED = 0.12
"""The share of sensitive examples that the threshold lets pass. Many only hint at their subject."""
_SCALE = 4
"""It spreads the scores about as widely as the English judge's, so that one margin suits both."""


class _Judge(NamedTuple):
    centre: Embeddings
    landmarks: Embeddings
    weights: NDArray[np.float32]
    threshold: NDArray[np.float32]


_judges: WeakKeyDictionary[Encoder, _Judge] = WeakKeyDictionary()


def multilingual_scores(texts: Sequence[str], encoder: Encoder) -> Scores:
    if encoder not in _judges:
        _judges[encoder] = _cached_judge(encoder)
    judge = _judges[encoder]
    vectors = unit_rows(encoder.encode(texts) - judge.centre)
    parts = blocks(len(vectors), len(judge.landmarks))
    fitted = np.vstack([kernel(vectors[part], judge.landmarks) @ judge.weights for part in parts])
    return _SCALE * (_with_total(fitted) - judge.threshold)


def _cached_judge(encoder: Encoder) -> _Judge:
    """Fitting encodes some thousands of titles, so its result is cached between runs."""
    fit = SHARPNESS, _RIDGE, _LANDMARKS, _SENSITIVE_PASSED
    name = fingerprint_of([TITLES_FILE], {"encoder": encoder.fingerprint, "fit": fit})
    return _Judge(*cached_arrays(name, len(_Judge._fields), lambda: _fit(encoder)))


def _fit(encoder: Encoder) -> _Judge:
    (titles, title_labels), (foreign, foreign_labels) = examples("titles"), examples("foreign")
    vectors, labels = encoder.encode(titles + foreign), np.vstack([title_labels, foreign_labels])
    centre = vectors.mean(axis=0)
    vectors = unit_rows(vectors - centre)
    landmarks = vectors[np.linspace(0, len(vectors) - 1, _LANDMARKS, dtype=int)]
    likeness = kernel(vectors, landmarks).astype(np.float64)
    # The small diagonal keeps this solvable for an encoder that gives two examples one vector.
    penalty = _RIDGE * kernel(landmarks, landmarks) + 1e-3 * np.eye(_LANDMARKS)
    solver = likeness @ np.linalg.inv(likeness.T @ likeness + penalty)
    weights, leverage = solver.T @ labels, np.einsum("ij,ij->i", solver, likeness)
    left_out = _with_total(labels - (labels - likeness @ weights) / (1 - leverage[:, None]))
    threshold = np.quantile(left_out.max(axis=1)[labels.any(axis=1)], _SENSITIVE_PASSED)
    return _Judge(centre, landmarks, weights.astype(np.float32), np.asarray(threshold, np.float32))


def _with_total(scores: Scores) -> Scores:
    """Mix each score with the row's total, so that a title between two genres still scores high."""
    return (scores + scores.sum(axis=1, keepdims=True)) / 2
