"""The encoders that need no download: WordLlama's token vectors, with or without spelling.

A word's vector is its meaning (the sum of its WordLlama token vectors) followed by its spelling.
A text's vector is the sum over its distinct words, early words counting more, so that a long
description does not drown its title. benchmarks/encoders.md has the figures behind the settings.

The wordllama package supplies two data files and is never imported: importing it reconfigures
logging, and its loader goes online. A dependency is the one way to have those 18 MB offline after
an install without keeping a copy in this repository.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from nearveil.errors import MissingPackageError
from nearveil.text.encoder import Batch, Embeddings, Encoder, fingerprint_of
from nearveil.text.words import has_digit, number_words, spelling_vectors, sum_runs


@dataclass(frozen=True)
class EncoderRecipe:
    """The settings that, along with the model's files, determine a text's vector."""

    # WordLlama is trained so that the first 64 or 128 of its 256 dimensions stand alone.
    meaning_dimensions: int
    spelling_dimensions: int
    gram_sizes: tuple[int, ...] = (3, 4, 5)
    # Lengths of the spelling part. A common noun's meaning is about 12 long, and "the" is 1.
    letters_weight: float = 7.5
    number_weight: float = 20.0
    code_weight: float = 30.0
    full_weight_characters: int = 8
    half_weight_position: int = 20
    max_words: int = 128
    max_characters: int = 4_096
    # Raise this with any change to the code that changes vectors, so that old indexes notice.
    revision: int = 1


RECIPES = {"hybrid": EncoderRecipe(128, 128), "wordllama": EncoderRecipe(256, 0)}


class BuiltinEncoder(Encoder):
    """A static word embedding, quick to load and to run."""

    _batch_characters = 1 << 21  # Large, because a word's vector is made once for each batch.

    def __init__(self, name: str, recipe: EncoderRecipe | None = None) -> None:
        self.name = name
        self._recipe = recipe or RECIPES[name]
        self.dimensions = self._recipe.meaning_dimensions + self._recipe.spelling_dimensions
        self._files = wordllama_files()
        self._tokenizer = _load_tokenizer(self._files[1])
        self._tokens = _load_tokens(self._files[0])[:, : self._recipe.meaning_dimensions]

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self._files, self._recipe)

    def _embed(self, texts: list[str]) -> Batch:
        recipe = self._recipe
        vocabulary, whole = number_words([text[: recipe.max_characters] for text in texts])
        rows = [words[: recipe.max_words] for words in whole]
        cut_short = sum(
            len(text) > recipe.max_characters or len(words) > recipe.max_words
            for text, words in zip(texts, whole, strict=True)
        )
        if not vocabulary:
            return Batch(np.zeros((len(texts), self.dimensions), np.float32), cut_short)
        used, uses = _renumbered(rows)
        table = self._word_vectors([vocabulary[number] for number in used.tolist()])
        positions = np.arange(1, recipe.max_words + 1, dtype=np.float32)
        weights = 1 / (1 + (positions / recipe.half_weight_position) ** 2)
        return Batch(sum_runs(table, uses, [*map(len, rows)], weights), cut_short)

    def _word_vectors(self, words: list[str]) -> Embeddings:
        recipe = self._recipe
        ids = [word.ids for word in self._tokenizer.encode_batch(words, add_special_tokens=False)]
        used, uses = _renumbered(ids)
        meaning = sum_runs(self._tokens[used].astype(np.float32), uses, [*map(len, ids)])
        if not recipe.spelling_dimensions:
            return meaning
        spelling = spelling_vectors(words, recipe.gram_sizes, recipe.spelling_dimensions)
        weights = np.array([self._spelling_weight(word) for word in words], np.float32)
        spelling *= weights[:, None]
        return np.hstack([meaning, spelling])

    def _spelling_weight(self, word: str) -> float:
        """Estimate how rare a word is.

        Long words, numbers and above all codes identify an item.
        """
        recipe = self._recipe
        if word.isdigit():
            weight = recipe.number_weight
        else:
            weight = recipe.code_weight if has_digit(word) else recipe.letters_weight
        return float(weight * min(len(word) / recipe.full_weight_characters, 1) ** 0.5)


def is_everyday_word(word: str) -> bool:
    """Return whether a word or name is so widely used that WordLlama has one token for it."""
    tokenizer = _load_tokenizer(wordllama_files()[1])
    spellings = tokenizer.encode_batch([word, word.capitalize()], add_special_tokens=False)
    return any(len(one.ids) == 1 for one in spellings)


@cache
def _load_tokens(weights: Path) -> NDArray[np.float16]:
    """Return the token vectors, which all of a process's encoders share."""
    return load_file(weights)["embedding.weight"]


@cache
def _load_tokenizer(path: Path) -> Any:
    return Tokenizer.from_file(str(path)).compile()


@cache
def _fingerprint(files: tuple[Path, Path], recipe: EncoderRecipe) -> str:
    return fingerprint_of(files, asdict(recipe))


def _renumbered(rows: Sequence[Sequence[int]]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the numbers that the rows use, and the place among those of each use in turn."""
    uses = np.fromiter(chain.from_iterable(rows), np.int64)
    is_used = np.bincount(uses) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int64) - 1)[uses]


def builtin_name(fingerprint: str) -> str | None:
    """Return the name of the built-in encoder with this fingerprint, or None."""
    files = wordllama_files()
    names = (name for name, one in RECIPES.items() if _fingerprint(files, one) == fingerprint)
    return next(names, None)


def wordllama_files() -> tuple[Path, Path]:
    """Return the paths of the weights and the tokenizer in the installed wordllama package."""
    spec = find_spec("wordllama")
    if spec and spec.origin:
        folder = Path(spec.origin).parent
        weights = folder / "weights" / "l2_supercat_256.safetensors"
        tokenizer = folder / "tokenizers" / "l2_supercat_tokenizer_config.json"
        if weights.is_file() and tokenizer.is_file():
            return weights, tokenizer
    raise MissingPackageError(
        "the wordllama package's model files are missing; install nearveil-client[text], or "
        "reinstall nearveil"
    )
