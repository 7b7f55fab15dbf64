"""Makes dictionary.npz, the network that judges English pages.

    apt-get install wamerican-large wbritish-large
    python scripts/train_judge.py /usr/share/dict/{american,british}-english-large

Two teachers learn from titles.toml and phrases.toml. One reads whole titles with a small
transformer, and the other reads the sum of their words' vectors. They label many variations of the
titles, and a small network learns to copy them. Its first layer is linear in the words, so it is
stored as one row for each word of a dictionary, and needs no encoder afterwards. The tuning titles,
which nothing learns from, set the threshold. A run takes some minutes.
"""

import sys
from pathlib import Path

import numpy as np
import scipy.linalg
from sklearn.neural_network import MLPRegressor

from nearveil.advertising.judging.english import DICTIONARY_FILE, PHRASES_FILE, Dictionary
from nearveil.advertising.judging.examples import examples, kernel
from nearveil.core.genre_kinds import SENSITIVE
from nearveil.core.home import cache_folder
from nearveil.core.rows import blocks, unit_rows
from nearveil.text import load_encoder
from nearveil.text.words import distinct_words
from nearveil.visits.genres.names import listed

TEACHER = "Xenova/all-MiniLM-L6-v2"
BUILTIN_SHARE = 0.6
RIDGE = 0.1
VARIATIONS = 60_000
LAYERS = 24, 64
INPUT_SCALE = 4
# It is over the aim of 2%, since more of the tuning titles only hint than real ones do.
SENSITIVE_PASSED = 0.03


def training_set():
    """The texts, and for each its genres and last whether it has any."""
    (titles, title_labels), (terms, term_labels) = examples("titles"), examples("terms")
    phrases = {
        phrase.replace("_", " "): [genre == one for one in SENSITIVE]
        for phrase, genre in listed(PHRASES_FILE, "telling").items()
        if phrase.replace("_", "").isalpha()
    }
    labels = np.vstack([title_labels, term_labels, list(phrases.values())])
    return [*titles, *terms, *phrases], np.column_stack([labels, labels.any(axis=1)]).astype("f4")


def words_of(text):
    return [word for word in distinct_words(text) if word.isalpha()]


def teacher_vectors(words):
    path = cache_folder("teacher") / "words.npz"
    known = dict(zip(*np.load(path).values(), strict=True)) if path.exists() else {}
    if new := [word for word in words if word not in known]:
        known |= zip(new, load_encoder(TEACHER).encode(new).astype(np.float16), strict=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, list(known), list(known.values()))
    return np.array([known[word] for word in words], np.float32)


def word_vectors(words):
    """Each word's vector, with its weight as its length. "The" weighs little."""
    taught, builtin = teacher_vectors(words), load_encoder("wordllama")._word_vectors(words)
    parts = unit_rows(taught - taught.mean(axis=0)), BUILTIN_SHARE * unit_rows(builtin)
    weights = np.sqrt(np.linalg.norm(builtin, axis=1))
    return unit_rows(np.hstack(parts)) * weights[:, None], weights


def variations(bags):
    """Titles that have lost some words, and perhaps gained the end of another or a stray word."""
    random, used, made = np.random.default_rng(0), sorted(set().union(*bags)), []
    for first, second in random.integers(len(bags), size=(VARIATIONS, 2)):
        bag, kind = [word for word in bags[first] if random.random() < 0.75], random.random()
        if kind < 0.35:
            bag += bags[second][random.integers(len(bags[second]) + 1) :]
        elif kind < 0.8:
            for stray in random.integers(len(used), size=random.integers(1, 3)):
                bag.insert(random.integers(len(bag) + 1), used[stray])
        made.append(tuple(dict.fromkeys(bag)))
    return list(filter(None, dict.fromkeys(made)))


def taught(vectors, labels):
    """Kernel ridge regression's labels for the vectors that follow the labelled ones."""
    known, others = np.split(vectors, [len(labels)])
    ridged = kernel(known, known) + RIDGE * np.eye(len(known), dtype="f4")
    weights = scipy.linalg.solve(ridged, labels, assume_a="pos")
    parts = blocks(len(others), len(known))
    return np.vstack([kernel(others[part], known) @ weights for part in parts]).clip(0, 1)


def student(sums, labels, guesses):
    # The true labels count twice, and a text with no known word is an everyday one.
    inputs = np.vstack([sums[: len(labels)], sums, np.zeros_like(sums[:200])])
    wanted = np.vstack([labels, labels, guesses, np.zeros_like(labels[:200])])
    network = MLPRegressor(
        hidden_layer_sizes=LAYERS, batch_size=256, learning_rate_init=2e-3, random_state=0
    )
    for _ in range(15):
        network.partial_fit(INPUT_SCALE * inputs, wanted)
    return network


def threshold_of(dictionary):
    titles, labels = examples("tuning")
    highest, is_sensitive = dictionary.scores(titles).max(axis=1), labels.any(axis=1)
    for passed in sorted({SENSITIVE_PASSED, 0.01, 0.02, 0.03, 0.05}):
        dropped = np.mean(highest[~is_sensitive] > np.quantile(highest[is_sensitive], passed))
        print(f"Where {passed:.1%} of sensitive tuning titles pass, {dropped:.1%} of others drop.")
    return np.quantile(highest[is_sensitive], SENSITIVE_PASSED)


def main(word_lists):
    texts, labels = training_set()
    bags = list(map(words_of, texts))
    listed_words = words_of(" ".join(Path(path).read_text() for path in word_lists))
    words = sorted(set(listed_words).union(*bags))
    rows = {word: row for row, word in enumerate(words)}
    vectors, weights = word_vectors(words)

    varied = variations(bags)
    uses = ([rows[word] for word in bag] for bag in [*bags, *varied])
    sums = np.array([vectors[use].sum(0) / max(np.linalg.norm(weights[use]), 1e-3) for use in uses])
    whole = load_encoder(TEACHER).encode([*texts, *map(" ".join, varied)])
    network = student(sums, labels, (taught(whole, labels) + taught(unit_rows(sums), labels)) / 2)

    table = np.column_stack([INPUT_SCALE * vectors @ network.coefs_[0], weights**2])
    scales = np.abs(table).max(axis=0) / [*[31] * LAYERS[0], 127]  # Fewer levels compress better.
    arrays = {
        "table": np.round(table / scales).astype(np.int8),
        "scales": scales.astype("f4"),
        "word_offsets": network.intercepts_[0],
        "hidden": network.coefs_[1],
        "hidden_offsets": network.intercepts_[1],
        "output": network.coefs_[2],
        "output_offsets": network.intercepts_[2],
    }
    threshold = threshold_of(Dictionary(rows, threshold=np.float32(0), **arrays))
    spelling = np.frombuffer(" ".join(words).encode(), np.uint8)
    np.savez_compressed(DICTIONARY_FILE, words=spelling, threshold=np.float32(threshold), **arrays)


if __name__ == "__main__":
    main(sys.argv[1:])
