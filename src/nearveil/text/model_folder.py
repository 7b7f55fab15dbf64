"""Find a user's model, and read how its authors meant it to be run.

The layout is that of sentence-transformers with an ONNX export. Only data files are fetched or
read, so naming a model never runs its author's code.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nearveil.core.home import expanded
from nearveil.errors import InputError
from nearveil.text.builtin import RECIPES

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_GRAPHS = ("onnx/model.onnx", "model.onnx")
_HUB_FILES = [
    *(f"{graph}*" for graph in _GRAPHS),
    "*config.json",
    "modules.json",
    "tokenizer.json",
]
_PROMPTS = "config_sentence_transformers.json"
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
}
_MAX_TOKENS = 512


@dataclass(frozen=True)
class ModelFolder:
    """A model's files, and the settings that determine its vectors."""

    graph: Path
    external_weights: tuple[Path, ...]
    tokenizer: Path
    pooling: str
    max_tokens: int
    lower_case: bool
    query_prompt: str
    passage_prompt: str
    pools_prompt: bool
    """Whether the prompt's tokens are included in mean or max pooling."""


def find_model(model: str | os.PathLike[str]) -> ModelFolder:
    """Read a local folder, or else fetch "owner/model" into the Hugging Face cache."""
    name, folder = os.fspath(model), expanded(model)
    if name and folder.is_dir():
        return _read_folder(folder, name)
    # A mistyped "models/mine" under an existing "models" folder must not go online.
    if isinstance(model, str) and _HUB_NAME.fullmatch(name) and not folder.parent.is_dir():
        return _read_folder(_download(name), name)
    names = ", ".join(sorted(RECIPES))
    raise InputError(
        f"encoder {name!r} is not a folder; give a built-in encoder ({names}), "
        "a model's folder, or a Hugging Face name such as Xenova/all-MiniLM-L6-v2"
    )


def missing_extra(name: str) -> InputError:
    return InputError(
        f"encoder {name!r} needs the onnx extra: in nearveil's folder, pip install '.[onnx]'"
    )


def _download(name: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise missing_extra(name) from error
    fetch = partial(snapshot_download, name, allow_patterns=[*_HUB_FILES, _PROMPTS])
    try:
        cached, is_whole = _cached(name, [*_HUB_FILES, _PROMPTS])
        if cached is None or _graph_in(cached) is None:
            return Path(fetch())
        # Asking the hub each time would tell it when people search, and let their model change.
        return cached if is_whole else Path(fetch(revision=cached.name))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        # A copy that lacks only its prompts still serves the indexes that were built without them.
        with suppress(OSError, ValueError):
            cached, is_whole = _cached(name, _HUB_FILES)
            if cached and is_whole and _graph_in(cached):
                return cached
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot fetch encoder {name!r} from Hugging Face ({cause}); check the name, the "
            "connection and that HF_HOME or the home folder is writable, or give a folder"
        ) from error


def _cached(name: str, files: list[str]) -> tuple[Path | None, bool]:
    """Return a model's folder in the Hugging Face cache, or None, and whether it is complete."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    try:
        folder = Path(snapshot_download(name, allow_patterns=files, local_files_only=True))
    except errors.IncompleteSnapshotError as error:
        return Path(error.snapshot_path), False
    except errors.LocalEntryNotFoundError:
        return None, False
    try:
        get_cached_repo_tree(name)
    except errors.CachedRepoTreeNotFoundError:
        # Another program fetched single files, and left no list that shows which are missing.
        # A read-only cache could keep no answer, so the hub would be asked every time.
        return folder, not os.access(folder, os.W_OK)
    return folder, True


def _graph_in(folder: Path) -> Path | None:
    return next((folder / path for path in _GRAPHS if (folder / path).is_file()), None)


def _read_folder(folder: Path, name: str) -> ModelFolder:
    graph = _graph_in(folder)
    if graph is None:
        raise InputError(
            f"encoder {name!r} has no {' or '.join(_GRAPHS)}; "
            "export the model to ONNX, or name a copy that has been exported"
        )
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"encoder {name!r} has no tokenizer.json; save its tokenizer beside it")
    try:
        sentence = _read_json(folder / "sentence_bert_config.json")
        longest = _read_json(folder / "tokenizer_config.json").get("model_max_length")
        pooling, pools_prompt = _read_pooling(folder)
        prompts = _read_json(folder / _PROMPTS)
        return ModelFolder(
            graph=graph,
            external_weights=tuple(sorted(graph.parent.glob(f"{graph.name}?data*"))),
            tokenizer=folder / "tokenizer.json",
            pooling=pooling,
            max_tokens=int(sentence.get("max_seq_length") or min(longest or 1e9, _MAX_TOKENS)),
            lower_case=bool(sentence.get("do_lower_case")),
            query_prompt=_prompt(prompts, "query"),
            passage_prompt=_prompt(prompts, "document", "passage", "corpus"),
            pools_prompt=pools_prompt,
        )
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"encoder {name!r} has settings that cannot be used: {error}") from error


def _prompt(settings: Any, *names: str) -> str:
    """Return the first prompt that has one of these names, or else the model's default prompt."""
    prompts = settings.get("prompts") or {}
    named = [prompts[name] for name in names if name in prompts]
    found = next(filter(None, named or [prompts.get(settings.get("default_prompt_name"))]), "")
    if not isinstance(found, str):
        raise ValueError("one of its prompts is not a text")
    return found


def _read_pooling(folder: Path) -> tuple[str, bool]:
    pooling_folder = "1_Pooling"
    for module in _read_json(folder / "modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling_folder = module["path"]
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"its {kind} module is not supported; choose a model without one")
    config = _read_json(folder / pooling_folder / "config.json")
    if "pooling_mode" in config:
        named = config["pooling_mode"]
        modes = [named] if isinstance(named, str) else list(named)
    else:
        flags = [key for key in config if key.startswith("pooling_mode_") and config[key]]
        modes = [_POOLING_FLAGS.get(flag, flag) for flag in flags] or ["mean"]
    if len(modes) != 1 or modes[0] not in _POOLING_FLAGS.values():
        supported = ", ".join(_POOLING_FLAGS.values())
        raise ValueError(
            f"it pools by {' and '.join(modes)}; choose a model with one of {supported}"
        )
    return str(modes[0]), bool(config.get("include_prompt", True))


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
