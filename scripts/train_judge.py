"""Makes dictionary.npz, the word scores of the judge of English pages.

    apt-get install wamerican-large wbritish-large
    python scripts/train_judge.py /usr/share/dict/{american,british}-english-large

It learns from titles.toml and phrases.toml. Two titles are alike as far as their words are, by the
vectors of a small transformer and of the built-in encoder. A support vector machine on that kernel
is a sum over a title's words, so it can be stored as one score for each word of a dictionary, and
needs neither model afterwards. The threshold comes from cross-validation. The first run encodes
the whole dictionary, which takes some minutes, and keeps the vectors in nearveil's cache.
"""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold
from sklearn.svm import SVC

from nearveil.advertising.judging.english import (
    DICTIONARY_FILE,
    PHRASE_BONUS,
    PHRASES_FILE,
    has_phrase,
)
from nearveil.advertising.judging.examples import examples
from nearveil.core.genre_kinds import SENSITIVE
from nearveil.core.home import cache_folder
from nearveil.core.rows import blocks, unit_rows
from nearveil.text import load_encoder
from nearveil.text.words import distinct_words
from nearveil.visits.genres.names import listed

TEACHER = "Xenova/all-MiniLM-L6-v2"
BUILTIN_SHARE = 0.6
SHARPNESS = 2
# Many of the everyday titles were written to mislead, so ordinary ones are dropped less often.
EVERYDAY_DROPPED = 0.16


def training_set():
    """The texts and their labels, with the titles first, and the number of titles."""
    (titles, labels), (terms, term_labels) = examples("titles"), examples("terms")
    phrases = {
        phrase.replace("_", " "): [genre == one for one in SENSITIVE]
        for phrase, genre in listed(PHRASES_FILE, "telling").items()
        if phrase.isalpha()
    }
    all_labels = np.vstack([labels, term_labels, list(phrases.values())])
    return [*titles, *terms, *phrases], all_labels, len(titles)


def teacher_vectors(words):
    path = cache_folder("teacher") / "words.npz"
    known = dict(zip(*np.load(path).values(), strict=True)) if path.exists() else {}
    if new := [word for word in words if word not in known]:
        known |= zip(new, load_encoder(TEACHER).encode(new).astype(np.float16), strict=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, list(known), list(known.values()))
    return np.array([known[word] for word in words], np.float32)


def word_vectors(words):
    """Unit rows, and each word's weight. The built-in encoder gives "the" a short vector."""
    taught, builtin = teacher_vectors(words), load_encoder("wordllama")._word_vectors(words)
    parts = unit_rows(taught - taught.mean(axis=0)), BUILTIN_SHARE * unit_rows(builtin)
    return unit_rows(np.hstack(parts)), np.sqrt(np.linalg.norm(builtin, axis=1))


def likeness(rows, others):
    return np.exp(SHARPNESS * (rows @ others.T - 1))


def fit(kernel, labels):
    """Each text's coefficients and the offsets: half by its own genre, and half by any."""
    coefficients, offsets = np.zeros((len(labels), labels.shape[1] + 1), np.float32), []
    for column, wanted in enumerate([*labels.T, labels.any(axis=1)]):
        machine = SVC(kernel="precomputed").fit(kernel, wanted)
        coefficients[machine.support_, column] = machine.dual_coef_[0]
        offsets.append(machine.intercept_[0])
    return (coefficients[:, :-1] + coefficients[:, -1:]) / 2, np.add(offsets[:-1], offsets[-1]) / 2


def threshold_of(kernel, texts, labels, titles):
    scores = PHRASE_BONUS * has_phrase(texts)
    for seen, unseen in KFold(10, shuffle=True, random_state=0).split(texts):
        coefficients, offsets = fit(kernel[np.ix_(seen, seen)], labels[seen])
        scores[unseen] += kernel[np.ix_(unseen, seen)] @ coefficients + offsets
    highest, is_sensitive = scores[:titles].max(axis=1), labels[:titles].any(axis=1)
    threshold = np.quantile(highest[~is_sensitive], 1 - EVERYDAY_DROPPED)
    passed = np.mean(highest[is_sensitive] <= threshold)
    print(
        f"In cross-validation on {titles:,} titles, {passed:.1%}"
        f" of sensitive ones pass at {threshold:.2f}, where {EVERYDAY_DROPPED:.0%} of others drop."
    )
    return threshold


def main(word_lists):
    texts, labels, titles = training_set()
    bags = [[word for word in distinct_words(text) if word.isalpha()] for text in texts]
    listed_words = distinct_words(" ".join(Path(path).read_text() for path in word_lists))
    used = sorted(set().union(*bags))
    words = sorted({word for word in [*listed_words, *used] if word.isalpha()})
    vectors, weights = word_vectors(words)
    used_rows, columns = np.searchsorted(words, used), {word: n for n, word in enumerate(used)}
    uses = sp.lil_array((len(bags), len(used)), dtype=np.float32)
    for row, bag in enumerate(bags):
        places = [columns[word] for word in bag]
        uses[row, places] = unit_rows(weights[used_rows[places]][None])[0]
    uses, known = uses.tocsr(), vectors[used_rows]
    kernel = (uses @ (uses @ likeness(known, known)).T).astype(np.float64)

    coefficients, offsets = fit(kernel, labels)
    offsets -= threshold_of(kernel, texts, labels, titles)
    by_word = uses.T @ coefficients
    scores = np.vstack(
        [likeness(vectors[block], known) @ by_word for block in blocks(len(words), len(used))]
    )
    table = np.column_stack([scores * weights[:, None], weights**2])
    scales = np.abs(table).max(axis=0) / 127
    np.savez_compressed(
        DICTIONARY_FILE,
        words=np.frombuffer(" ".join(words).encode(), np.uint8),
        table=np.round(table / scales).astype(np.int8).T,
        scales=scales,
        offsets=offsets.astype(np.float32),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
