"""What every text encoder shares: batching, unit length and the fingerprint."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearveil.core.rows import unit_rows
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError

Embeddings = NDArray[np.float32]


class Encoder(ABC):
    """Turns texts into vectors whose dot product is their similarity."""

    name: str
    dimensions: int
    _batch_characters = 1 << 16

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Hex digits that stand for all that shapes a vector. `same_encoder` compares two."""

    @abstractmethod
    def _embed(self, texts: list[str]) -> Embeddings:
        """Vectors of any length for texts that are not blank."""

    def encode(self, texts: Sequence[str], progress: Progress = silent) -> Embeddings:
        """Unit rows shaped (texts, dimensions). A text with nothing to encode gives zeros."""
        if isinstance(texts, str):
            raise InputError("encode takes a list of texts; wrap a single text as [text]")
        tidy = [_tidy(text, row) for row, text in enumerate(texts)]
        vectors = np.zeros((len(tidy), self.dimensions), np.float32)
        lengths = np.fromiter(map(len, tidy), np.int64)
        filled = np.flatnonzero(lengths)
        batches = np.cumsum(lengths[filled]) // self._batch_characters
        for rows in np.split(filled, np.flatnonzero(np.diff(batches)) + 1):
            if len(rows):
                vectors[rows] = unit_rows(self._embed([tidy[row] for row in rows.tolist()]))
                progress("Encoding text", int(rows[-1]) + 1, int(filled[-1]) + 1)
        return vectors


Embed: TypeAlias = Callable[[list[str]], Any]
"""A function from texts to an array, a sparse matrix or a list, with a row for each text."""
EncoderLike: TypeAlias = Encoder | Embed | str | os.PathLike[str] | None
"""What `encoder=` takes. None is the default model."""


def fingerprint_of(files: Iterable[Path], settings: Mapping[str, object]) -> str:
    """Digest contents and settings but no paths, so that a copy elsewhere agrees."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _tidy(text: object, row: int) -> str:
    if not isinstance(text, str):
        raise InputError(f"text {row} is a {type(text).__name__}; every text must be a string")
    # Undecodable command-line bytes arrive as lone surrogates, which tokenizers reject.
    return text.encode(errors="replace").decode().strip()
