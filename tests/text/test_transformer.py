import json
import shutil
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers

from nearveil import Broker, Client, Index
from nearveil.advertising import AdClient, make_page
from nearveil.cli import main
from nearveil.errors import EncoderMismatchError, InputError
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


def test_only_texts_past_the_models_length_count_as_cut_short(folder):
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 3}')
    load_encoder(folder).encode(["hat", "red warm hat", "red warm hat red"], notes=(notes := []))
    assert "cut short 1 of 3 texts" in notes[0]


def declare(folder, default=None, **prompts):
    settings = {"prompts": prompts, "default_prompt_name": default}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))


def mean_of(*tokens):
    total = TABLE[[*tokens]].sum(axis=0)
    return total / np.linalg.norm(total)


@pytest.mark.parametrize(
    ("declared", "given", "query", "passage"),
    [
        ({"query": "red ", "document": "warm "}, {}, (1, 3), (2, 3)),
        ({"query": "red ", "document": "", "passage": "warm "}, {}, (1, 3), (2, 3)),
        ({"query": "red ", "other": "warm "}, {}, (1, 3), (3,)),
        ({"default": "other", "other": "warm "}, {}, (2, 3), (2, 3)),
        ({"query": "red ", "document": "warm "}, {"query_prompt": ""}, (3,), (2, 3)),
        ({}, {"query_prompt": "warm ", "passage_prompt": "red "}, (2, 3), (1, 3)),
    ],
)
def test_prompts_are_the_users_or_else_the_models(folder, declared, given, query, passage):
    declare(folder, **declared)
    encoder = load_encoder(folder, **given)
    np.testing.assert_allclose(encoder.encode_queries(["hat"]), [mean_of(*query)], atol=1e-6)
    np.testing.assert_allclose(encoder.encode(["hat", ""]), [mean_of(*passage), [0] * 6], atol=1e-6)


def test_a_model_may_leave_its_prompt_out_of_the_mean(folder):
    declare(folder, query="red red ")
    (folder / "1_Pooling/config.json").write_text('{"include_prompt": false}')
    found = load_encoder(folder).encode_queries(["warm hat"])
    np.testing.assert_allclose(found, [mean_of(2, 3)], atol=1e-6)


@pytest.mark.parametrize("as_function", [False, True])
def test_other_prompts_than_the_indexs_are_refused(folder, as_function):
    model = load_encoder(folder).encode if as_function else folder
    prompts = {"query_prompt": "red ", "passage_prompt": "warm "}
    index = Index.build(["hat", "red"], encoder=load_encoder(model, **prompts))
    Client(Broker(index), encoder=load_encoder(model, **prompts)).search("hat")
    for wrong in {}, prompts | {"query_prompt": ""}, prompts | {"passage_prompt": "red "}:
        with pytest.raises(EncoderMismatchError, match="other prompts"):
            Client(Broker(index), encoder=load_encoder(model, **wrong)).search("hat")
        with pytest.raises(EncoderMismatchError, match="other prompts"):
            index.updated(["warm"], ids=[5], encoder=load_encoder(model, **wrong))


def test_commands_take_prompts(folder, tmp_path):
    (tmp_path / "a.txt").write_text("hat\n")
    model, index = ["--encoder", str(folder)], str(tmp_path / "a.nv")
    prompts, run = ["--query-prompt", "red ", "--passage-prompt", "warm "], CliRunner().invoke
    run(main, ["build", str(tmp_path / "a.txt"), "--out", index, *model, *prompts])
    search = ["search", index, "--text", "hat", "--json", *model]
    assert "--query-prompt" in run(main, search).stderr
    assert json.loads(run(main, search + prompts).stdout)["hits"][0]["id"] == 0


@pytest.mark.parametrize("passage", ["", "warm "])
def test_what_was_made_without_a_models_own_prompts_keeps_working(folder, passage):
    index = Index.build(["hat", "red", "warm"], encoder=folder)
    before = Client(Broker(index), encoder=folder).search("hat")
    reader = AdClient(Broker(index), encoder=folder)
    reader.profile.read(make_page("red hat", encoder=folder))
    declare(folder, query="red red ", document=passage)
    assert Client(Broker(index), encoder=folder).search("hat") == before
    changed = index.updated(["warm hat"], ids=[3], encoder=folder)
    assert changed.manifest.space.encoder == index.manifest.space.encoder
    assert AdClient(Broker(index), reader.profile, encoder=folder).ads(1)
    assert (
        Index.build(["hat"], encoder=folder).manifest.space.encoder != index.manifest.space.encoder
    )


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
@pytest.mark.parametrize("missing", ["model.onnx", "1_Pooling/config.json"])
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


def test_a_cached_model_gains_its_prompts_and_loads_offline_without_them(folder, hub, monkeypatch):
    bare = load_encoder(folder).fingerprint
    declare(folder, query="red ")
    assert load_encoder("owner/model").fingerprint == load_encoder(folder).fingerprint != bare
    (hub.snapshot / "config_sentence_transformers.json").unlink()
    monkeypatch.setattr(
        "huggingface_hub._snapshot_download.hf_hub_download", Mock(side_effect=OSError)
    )
    assert load_encoder("owner/model").fingerprint == bare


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
