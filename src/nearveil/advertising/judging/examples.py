"""The model-labelled titles that train both judges, and the kernel that compares titles."""

import re
import tomllib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearveil.core.genre_kinds import SENSITIVE
from nearveil.text.encoder import Embeddings

TITLES_FILE = Path(__file__).with_name("titles.toml")
SHARPNESS = 2.0


def examples(section: str) -> tuple[list[str], NDArray[np.bool_]]:
    """Return one section's texts, and their labels, shaped (texts, sensitive genres)."""
    listed = tomllib.loads(TITLES_FILE.read_text(encoding="utf-8"))[section]
    pairs = [
        (text, genre)
        for genre, texts in listed.items()
        for text in re.split(r"; |\n", texts.strip())
    ]
    labels = np.array([[genre == one for one in SENSITIVE] for _, genre in pairs])
    return [text for text, _ in pairs], labels


def kernel(rows: Embeddings, others: Embeddings) -> NDArray[np.float32]:
    """Return the similarity of each pair of unit vectors, from nearly 0 to 1."""
    return np.exp(SHARPNESS * (rows @ others.T - 1))
