"""Run a sentence model that was exported to ONNX."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, Truncation

from nearveil import limits
from nearveil.errors import InputError
from nearveil.text.encoder import Batch, Embeddings, Encoder, fingerprint_of
from nearveil.text.model_folder import ModelFolder, missing_extra

_TOKENS_PER_RUN = 2_048
_OUTPUTS = ("last_hidden_state", "token_embeddings", "sentence_embedding")
_POOLS = {
    "cls": lambda tokens: tokens[:, 0],
    "lasttoken": lambda tokens: tokens[:, -1],
    "max": lambda tokens: tokens.max(axis=1),
    "mean": lambda tokens: tokens.mean(axis=1),
}


class TransformerEncoder(Encoder):
    """A user's own model, run on the processor by ONNX Runtime."""

    def __init__(self, name: str, model: ModelFolder) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise missing_extra(name) from error
        self.name = name
        self._model = model
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Failures are raised, so they need not be printed too.
        try:
            self._tokenizer = _tokenizer(model, model.max_tokens)
            self._session = onnxruntime.InferenceSession(
                model.graph, options, providers=["CPUExecutionProvider"]
            )
            outputs = [output.name for output in self._session.get_outputs()]
            self._output = next((output for output in _OUTPUTS if output in outputs), outputs[0])
            self.dimensions = self._run([self._tokenizer.encode("a")]).shape[1]
        except Exception as error:  # Neither library has a base class for its errors.
            raise InputError(
                f"encoder {name!r} cannot be run ({error}); it must be a whole ONNX text model"
            ) from error
        if self.dimensions > limits.DENSE_DIMENSIONS:
            raise InputError(
                f"encoder {name!r} gives {self.dimensions:,} dimensions, and the limit is "
                f"{limits.DENSE_DIMENSIONS:,}; choose a smaller model"
            )

    @cached_property
    def fingerprint(self) -> str:
        model = self._model
        return fingerprint_of(
            [model.graph, *model.external_weights, model.tokenizer],
            {"pooling": model.pooling, "tokens": model.max_tokens, "lower": model.lower_case},
        )

    @cached_property
    def _longer_tokenizer(self) -> Any:
        """A tokenizer that allows one more token, which shows whether a text was cut."""
        return _tokenizer(self._model, self._model.max_tokens + 1)

    def _embed(self, texts: list[str]) -> Batch:
        return self._embed_after("", texts)

    def _embed_after(self, prompt: str, texts: list[str]) -> Batch:
        texts = [prompt + text for text in texts]
        if self._model.lower_case:
            prompt, texts = prompt.lower(), [text.lower() for text in texts]
        skipped = 0
        if prompt and not self._model.pools_prompt and self._model.pooling in ("max", "mean"):
            closing = len(self._tokenizer.encode("")) > 0  # such as [SEP], which follows the text
            skipped = len(self._tokenizer.encode(prompt)) - closing
        encodings = self._tokenizer.encode_batch(texts)
        # Texts of one length run together, so no work goes into padding and none is masked out.
        rows_by_length = defaultdict(list)
        for row, encoding in enumerate(encodings):
            if len(encoding):
                rows_by_length[len(encoding)].append(row)
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for length, rows in rows_by_length.items():
            step = max(1, _TOKENS_PER_RUN // length)
            for start in range(0, len(rows), step):
                run = rows[start : start + step]
                vectors[run] = self._run([encodings[row] for row in run], min(skipped, length - 1))
        full = [texts[row] for row in rows_by_length.get(self._model.max_tokens, ())]
        longer = self._longer_tokenizer.encode_batch(full) if full else []
        return Batch(vectors, sum(len(one) > self._model.max_tokens for one in longer))

    def _run(self, encodings: list[Encoding], skipped: int = 0) -> Embeddings:
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.ones_like(ids).cumsum(axis=1) - 1,
        }
        inputs = {
            wanted.name: offered[wanted.name].astype("i4" if "int32" in wanted.type else "i8")
            for wanted in self._session.get_inputs()
        }
        (output,) = self._session.run([self._output], inputs)
        pooled = _POOLS[self._model.pooling](output[:, skipped:]) if output.ndim == 3 else output
        return np.asarray(pooled, np.float32)


def _tokenizer(model: ModelFolder, max_tokens: int) -> Any:
    tokenizer = Tokenizer.from_file(str(model.tokenizer))
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=max_tokens)
    return tokenizer.compile()
