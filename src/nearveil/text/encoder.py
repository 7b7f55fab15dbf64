"""What every text encoder shares: batching, unit length and the fingerprint."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearveil.core.fingerprints import same_encoder
from nearveil.core.rows import unit_rows
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError

Embeddings = NDArray[np.float32]


class Batch(NamedTuple):
    """The vectors of one batch of texts."""

    vectors: Embeddings
    cut_short: int = 0
    """How many of the texts were too long to be read to their ends."""


class Encoder(ABC):
    """Turns texts into vectors whose dot product is their similarity."""

    name: str
    dimensions: int
    _batch_characters = 1 << 16

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Hex digits that identify the model and its settings. Compare two with `same_encoder`."""

    @abstractmethod
    def _embed(self, texts: list[str]) -> Batch:
        """Return a vector, not yet scaled to length one, for each text. No text is blank."""

    def _embed_after(self, prompt: str, texts: list[str]) -> Batch:
        return self._embed([prompt + text for text in texts])

    @property
    def _variants(self) -> "tuple[Encoder, ...]":
        """This encoder and then, if it uses a model's declared prompts, the bare model."""
        return (self,)

    def suited_to(self, fingerprint: str) -> "Encoder":
        """Return this encoder, or its bare model if the index was built without its prompts."""
        first, *others = self._variants
        return next((one for one in others if same_encoder(one.fingerprint, fingerprint)), first)

    def query_vectors(self, text: str) -> "dict[Encoder, Embeddings]":
        """Return a query's vector from each encoder that `suited_to` might choose.

        A client must encode before it learns which one the index needs. Otherwise the broker could
        time the encoding, and learn something about the query.
        """
        return {one: one.encode_queries([text])[0] for one in self._variants}

    def encode_queries(self, texts: Sequence[str]) -> Embeddings:
        """Work like `encode`, but add the model's prompt for queries, if it has one."""
        return self.encode(texts)

    def encode(
        self, texts: Sequence[str], progress: Progress = silent, *, notes: list[str] | None = None
    ) -> Embeddings:
        """Return unit vectors shaped (texts, dimensions). A text with no words gives zeros.

        If some texts are too long for the model, a sentence that counts them is added to `notes`.
        """
        if isinstance(texts, str):
            raise InputError("encode takes a list of texts; wrap a single text as [text]")
        tidy = [_tidy(text, row) for row, text in enumerate(texts)]
        vectors = np.zeros((len(tidy), self.dimensions), np.float32)
        lengths = np.fromiter(map(len, tidy), np.int64)
        filled, cut_short = np.flatnonzero(lengths), 0
        batches = np.cumsum(lengths[filled]) // self._batch_characters
        for rows in np.split(filled, np.flatnonzero(np.diff(batches)) + 1):
            if len(rows):
                batch = self._embed([tidy[row] for row in rows.tolist()])
                vectors[rows], cut_short = unit_rows(batch.vectors), cut_short + batch.cut_short
                progress("Encoding text", int(rows[-1]) + 1, int(filled[-1]) + 1)
        if cut_short and notes is not None:
            notes.append(
                f"the encoder {self.name} cut short {cut_short:,} of {len(tidy):,} texts, so their "
                "vectors miss their ends; split long texts, or build from a folder of documents"
            )
        return vectors


Embed: TypeAlias = Callable[[list[str]], Any]
"""A function from texts to an array, a sparse matrix or a list, with a row for each text."""
EncoderLike: TypeAlias = Encoder | Embed | str | os.PathLike[str] | None
"""What `encoder=` takes. None is the default model."""


def fingerprint_of(files: Iterable[Path], settings: Mapping[str, object]) -> str:
    """Hash the files' contents and the settings. Paths are left out, so that a copy matches."""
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
