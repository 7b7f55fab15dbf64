import json
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from nearveil.errors import InputError
from nearveil.text import load_encoder

pytest.importorskip("onnxruntime")

TABLE = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)


@pytest.fixture
def folder(tmp_path):
    """A model that only looks its tokens up, so NumPy can predict its output."""
    folder = tmp_path / "model"
    (folder / "1_Pooling").mkdir(parents=True)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> lookup (int64[B, T] input_ids) '
        "=> (float[B, T, 6] last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "red": 1, "warm": 2, "hat": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    return folder


@pytest.mark.parametrize(
    ("config", "pooled"),
    [
        ({}, TABLE[1:].mean(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, TABLE[1]),
        ({"pooling_mode_max_tokens": True}, TABLE[1:].max(axis=0)),
        ({"pooling_mode": "lasttoken"}, TABLE[3]),
    ],
)
def test_pooling_and_length_follow_the_models_settings(folder, config, pooled):
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(config))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 3}')
    vectors = load_encoder(folder).encode(["hat", "red warm hat red", " "])
    expected = [TABLE[3] / np.linalg.norm(TABLE[3]), pooled / np.linalg.norm(pooled), np.zeros(6)]
    np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_the_fingerprint_follows_content_not_place(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert load_encoder(copy).fingerprint == load_encoder(folder).fingerprint
    (copy / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    assert load_encoder(copy).fingerprint != load_encoder(folder).fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", "cut short", "cannot be run"),
        ("modules.json", '[{"type": "models.Dense"}]', "Dense module is not supported"),
        ("1_Pooling/config.json", '{"pooling_mode": "weightedmean"}', "pools by weightedmean"),
    ],
)
def test_unusable_models_are_refused(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_encoder(folder)


def test_a_mistyped_name_and_a_missing_extra_name_the_fix(folder, monkeypatch):
    with pytest.raises(InputError, match="hybrid, wordllama"):
        load_encoder("hybird")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"onnx extra"):
        load_encoder(folder)


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Stands in for a hub that has the model at any commit. The cache holds an older commit."""
    from huggingface_hub import HfApi, RepoFile

    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    cached = tmp_path / "hub/models--owner--model"
    hub = SimpleNamespace(snapshot=cached / "snapshots" / ("0" * 40), asked=[])
    shutil.copytree(folder, hub.snapshot)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(hub.snapshot.name)

    def repo_info(*_, **__):
        hub.asked.append("newest")
        return SimpleNamespace(sha="1" * 40)

    def list_repo_tree(*_, **__):
        hub.asked.append("list")
        names = (path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
        return [RepoFile(path=name, size=1, oid="2" * 40) for name in names]

    def download(_, filename, revision, **__):
        hub.asked.append(filename)
        (target := cached / "snapshots" / revision / filename).parent.mkdir(0o777, True, True)
        return shutil.copy(folder / filename, target)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(HfApi, "repo_info", repo_info)
    monkeypatch.setattr(HfApi, "list_repo_tree", list_repo_tree)
    monkeypatch.setattr("huggingface_hub._snapshot_download.hf_hub_download", download)
    return hub


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("missing", ["model.onnx", "tokenizer.json", "1_Pooling/config.json"])
def test_a_partly_cached_model_is_completed_and_then_left_alone(folder, hub, missing, is_listed):
    if is_listed:
        load_encoder("owner/model")
    (hub.snapshot / missing).unlink()
    assert load_encoder("owner/model").fingerprint == load_encoder(folder).fingerprint
    # An index may have been built with the cached weights, so their commit is kept.
    assert ("newest" in hub.asked) == (missing == "model.onnx")
    hub.asked.clear()
    assert load_encoder("owner/model").fingerprint == load_encoder(folder).fingerprint
    assert hub.asked == []


def test_a_model_that_another_program_cached_loads_offline(folder, hub, monkeypatch):
    from huggingface_hub.errors import OfflineModeIsEnabled

    monkeypatch.setattr(
        "huggingface_hub.HfApi.list_repo_tree", Mock(side_effect=OfflineModeIsEnabled)
    )
    assert load_encoder("owner/model").fingerprint == load_encoder(folder).fingerprint


def test_a_hub_model_ranks_by_meaning():
    try:
        encoder = load_encoder("Xenova/all-MiniLM-L6-v2")
    except InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    query, *items = encoder.encode(["keeps food cold", "refrigerator", "cold chisel"])
    assert encoder.dimensions == 384
    assert query @ items[0] > query @ items[1]
