"""An encoder that puts one prompt before queries and another before all other texts."""

from collections.abc import Sequence
from functools import cached_property

from nearveil.core.fingerprints import with_prompts
from nearveil.errors import InputError
from nearveil.text.encoder import Batch, Embeddings, Encoder


class PromptedEncoder(Encoder):
    """Adds prompts to a model. Its fingerprint covers them, so a client must use the same ones.

    `is_declared` means that the prompts are the model's own, and that the user gave none.
    """

    def __init__(self, model: Encoder, query: str, passage: str, is_declared: bool = False) -> None:
        self.model, self.query, self.passage = model, query, passage
        self.name, self.dimensions = model.name, model.dimensions
        self._is_declared, self._batch_characters = is_declared, model._batch_characters

    @cached_property
    def fingerprint(self) -> str:
        return with_prompts(self.model.fingerprint, self.query, self.passage)

    @property
    def _variants(self) -> tuple[Encoder, ...]:
        return (self, self.model) if self._is_declared else (self,)

    def encode_queries(self, texts: Sequence[str]) -> Embeddings:
        return PromptedEncoder(self.model, self.query, self.query).encode(texts)

    def _embed(self, texts: list[str]) -> Batch:
        return self.model._embed_after(self.passage, texts)


def prompted(encoder: Encoder, query: str | None, passage: str | None) -> Encoder:
    """Return the encoder with these prompts in place of its own.

    None keeps that prompt as it is.
    """
    if query is None and passage is None:
        return encoder
    if not isinstance(query, str | None) or not isinstance(passage, str | None):
        raise InputError('a prompt is one text, such as query_prompt="query: "')
    if isinstance(encoder, PromptedEncoder):
        query = encoder.query if query is None else query
        passage = encoder.passage if passage is None else passage
        encoder = encoder.model
    query, passage = ((one or "").encode(errors="replace").decode() for one in (query, passage))
    return PromptedEncoder(encoder, query, passage) if query or passage else encoder
