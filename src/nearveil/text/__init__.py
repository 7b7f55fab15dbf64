"""Turn text into vectors. No model or heavy library is loaded until an encoder is asked for."""

import os

from nearveil.errors import InputError
from nearveil.text.encoder import Encoder, EncoderLike
from nearveil.text.function import FunctionEncoder
from nearveil.text.prompts import PromptedEncoder, prompted

__all__ = ["DEFAULT_MODEL", "Encoder", "EncoderLike", "FunctionEncoder", "load_encoder"]

DEFAULT_MODEL = "hybrid"


def load_encoder(
    model: EncoderLike = None, *, query_prompt: str | None = None, passage_prompt: str | None = None
) -> Encoder:
    """Make an `Encoder` of anything that `encoder=` takes.

    That is a built-in encoder's name, the folder of an ONNX model, its "owner/model" on Hugging
    Face, a named function from texts to vectors, or an `Encoder`. Only a Hugging Face name makes
    nearveil use the network.

    Args:
        model: The model, or None for the default.
        query_prompt: What to put before each query, such as E5's "query: ". By default it is what
            the model's folder declares, and "" means none.
        passage_prompt: What to put before each item or page, such as E5's "passage: ".
    """
    return prompted(_load(model), query_prompt, passage_prompt)


def _load(model: EncoderLike) -> Encoder:
    if isinstance(model, Encoder):
        return model
    if callable(model):
        return FunctionEncoder(model)
    if model is None:
        model = DEFAULT_MODEL
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"the encoder is a {type(model).__name__}; give a model's name or folder, or a "
            "function from a list of texts to their vectors, such as model.encode"
        )

    from nearveil.text.builtin import RECIPES, BuiltinEncoder

    if isinstance(model, str) and model in RECIPES:
        return BuiltinEncoder(model)

    from nearveil.text.model_folder import find_model
    from nearveil.text.transformer import TransformerEncoder

    folder = find_model(model)
    encoder = TransformerEncoder(os.fspath(model), folder)
    prompts = folder.query_prompt, folder.passage_prompt
    return PromptedEncoder(encoder, *prompts, is_declared=True) if any(prompts) else encoder
