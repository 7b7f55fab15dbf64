"""Text to vectors. No model or heavy library is loaded until an encoder is asked for."""

import os

from nearveil.text.encoder import Encoder

__all__ = ["DEFAULT_MODEL", "Encoder", "load_encoder"]

DEFAULT_MODEL = "hybrid"


def load_encoder(model: str | os.PathLike[str] | None = None) -> Encoder:
    """Load a built-in encoder by name, an ONNX model from a folder, or one from Hugging Face.

    Only a Hugging Face name, written "owner/model", uses the network.
    """
    from nearveil.text.builtin import RECIPES, BuiltinEncoder

    if model is None:
        model = DEFAULT_MODEL
    if isinstance(model, str) and model in RECIPES:
        return BuiltinEncoder(model)

    from nearveil.text.model_folder import find_model
    from nearveil.text.transformer import TransformerEncoder

    return TransformerEncoder(os.fspath(model), find_model(model))
