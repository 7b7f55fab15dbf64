"""What every text encoder shares: batching, unit length and the fingerprint."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.progress import Progress, silent

Vectors = NDArray[np.float32]

_BATCH = 1_024


class Encoder(ABC):
    """Turns texts into vectors whose dot product is their similarity."""

    name: str
    dimensions: int

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hex digest of the weights, the tokenizer and every setting that shapes a vector."""

    @abstractmethod
    def _embed(self, texts: list[str]) -> Vectors:
        """Vectors of any length for texts that are not blank."""

    def encode(self, texts: Sequence[str], progress: Progress = silent) -> Vectors:
        """Unit rows shaped (texts, dimensions). A text with nothing to encode gives zeros."""
        if isinstance(texts, str):
            raise InputError("encode takes a list of texts; wrap a single text as [text]")
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for start in range(0, len(texts), _BATCH):
            stop = min(start + _BATCH, len(texts))
            batch = {row: text for row in range(start, stop) if (text := _tidy(texts[row], row))}
            if batch:
                vectors[list(batch)] = unit_rows(self._embed(list(batch.values())))
            progress("Encoding text", stop, len(texts))
        return vectors


def unit_rows(vectors: Vectors) -> Vectors:
    """Scale each row to length one, leaving rows of zeros alone."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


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
