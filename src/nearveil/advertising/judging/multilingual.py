"""The judge of other languages, which is fitted to a multilingual encoder on first use.

Such an encoder puts a title beside its translations, so English examples teach it every language
that it knows. The judge is kernel ridge regression, whose leave-one-out scores have a closed form.
They set its threshold, so that no setting depends on the encoder.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from nearveil.advertising.judging.english import Scores
from nearveil.advertising.judging.examples import TITLES_FILE, examples
from nearveil.core.files import replacing
from nearveil.core.home import cache_folder
from nearveil.core.rows import blocks, unit_rows
from nearveil.text.encoder import Embeddings, Encoder, fingerprint_of

_SHARPNESS = 2.0
_RIDGE = 0.3
_EVERYDAY_DROPPED = 0.18
"""The share of the everyday examples that the threshold gives up. Many were written to mislead."""
_SCALE = 4
"""It spreads the scores about as widely as the English judge's, so that one margin suits both."""


class _Judge(NamedTuple):
    centre: Embeddings
    examples: Embeddings
    weights: NDArray[np.float32]
    threshold: NDArray[np.float32]


_judges: WeakKeyDictionary[Encoder, _Judge] = WeakKeyDictionary()


def multilingual_scores(texts: Sequence[str], encoder: Encoder) -> Scores:
    if encoder not in _judges:
        _judges[encoder] = _cached_judge(encoder)
    judge = _judges[encoder]
    vectors = unit_rows(encoder.encode(texts) - judge.centre)
    parts = blocks(len(vectors), len(judge.examples))
    fitted = np.vstack([_kernel(vectors[part], judge.examples) @ judge.weights for part in parts])
    return _SCALE * (_with_total(fitted) - judge.threshold)


def _cached_judge(encoder: Encoder) -> _Judge:
    """Fitting means encoding some thousands of titles, so its result is kept between runs."""
    if (folder := cache_folder("judges")) is None:
        return _fit(encoder)
    settings = {"encoder": encoder.fingerprint, "fit": (_SHARPNESS, _RIDGE, _EVERYDAY_DROPPED)}
    path = folder / f"{fingerprint_of([TITLES_FILE], settings)}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as stored:
        return _Judge(**stored)
    judge = _fit(encoder)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.savez(file, **judge._asdict())
    return judge


def _fit(encoder: Encoder) -> _Judge:
    (titles, title_labels), (terms, term_labels) = examples("titles"), examples("terms")
    vectors, labels = encoder.encode(titles + terms), np.vstack([title_labels, term_labels])
    centre = vectors.mean(axis=0)
    vectors = unit_rows(vectors - centre)
    inverse = np.linalg.inv(_kernel(vectors, vectors) + _RIDGE * np.eye(len(labels), dtype="f4"))
    weights = inverse @ labels.astype(np.float32)
    left_out = _with_total(labels - weights / np.diag(inverse)[:, None]).max(axis=1)
    threshold = np.quantile(
        left_out[: len(titles)][~title_labels.any(axis=1)], 1 - _EVERYDAY_DROPPED
    )
    return _Judge(centre, vectors, weights, np.asarray(threshold, np.float32))


def _kernel(rows: Embeddings, others: Embeddings) -> NDArray[np.float32]:
    return np.exp(_SHARPNESS * (rows @ others.T - 1))


def _with_total(scores: Scores) -> Scores:
    """A title that lies between two sensitive genres is no safer for it."""
    return (scores + scores.sum(axis=1, keepdims=True)) / 2
