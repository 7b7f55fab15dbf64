"""Indexes that the first release wrote, in format 1. Never make these files again."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, DamagedIndexError, EncoderMismatchError, Index
from nearveil.catalog.fields import Fields
from nearveil.cli import main
from nearveil.core.blobs import Blob
from nearveil.search import storage
from nearveil.search.indexing.migration import _ad_money
from nearveil.text import builtin

FROZEN = Path(__file__).parent / "frozen"
ANSWERS = json.loads((FROZEN / "answers-1.json").read_text())


def kept(terms):
    """The terms other than bids, which neither the manifest nor the records may hold."""
    return [terms.get(name) for name in ("advertiser", "start", "end")]


def answers_as_released(index, name):
    for search, expected in ANSWERS[name]:
        hits = Client(Broker(index)).search(k=12, words=False, **search)
        assert [[h.id, pytest.approx(h.score), h.record, kept(h.terms)] for h in hits] == [
            [key, score, {n: v for n, v in record.items() if n != "cpc"}, kept(terms)]
            for key, score, record, terms in expected
        ]


def recipe_of(path):
    return json.loads(storage.read(path)["source/recipe"].read().tobytes())[0]


def label_as_format_1(path):
    with path.open("r+b") as file:
        file.seek(8)
        file.write(b"\1")


def test_a_whole_file_is_searched_filtered_and_updated(caplog):
    def found(index, **rules):
        return [(hit.id, hit.score) for hit in Client(Broker(index)).search([0, 0], 5, **rules)]

    # Items a, b and c lie at (3, 0), (0, 4) and (3, 4), by l2, on the sides l, l and r.
    index = Index.open(path := FROZEN / "index-1.nv")
    assert f"`nearveil update {path}`" in caplog.text
    assert found(index) == [("a", -3), ("b", -4), ("c", -5)]
    assert found(index, where="side=r") == [("c", -5)]
    changed = index.updated([{"id": "d", "vector": [1, 0], "side": "r"}], ["a"])
    assert found(changed) == [("d", -1), ("b", -4), ("c", -5)]


@pytest.mark.parametrize("name", ANSWERS)
def test_update_stores_what_a_replica_converts_with_the_released_answers(name, tmp_path, caplog):
    old = FROZEN / f"{name}-1.nv"
    path = Path(shutil.copy(old, tmp_path))
    path.chmod(mode := 0o600 if name == "hilbert" else 0o640)
    assert CliRunner().invoke(main, ["update", str(path)]).exit_code == 0
    assert "from format 1" in caplog.text
    caplog.clear()
    stored = Index.open(path)
    assert not caplog.text
    assert path.stat().st_mode & 0o777 == mode
    assert recipe_of(path).items() >= recipe_of(old).items()
    answers_as_released(stored, name)

    if name in ("tags", "hilbert"):  # another process has other hash seeds and random bytes
        command = [sys.executable, "-m", "nearveil", "update", shutil.copy(old, tmp_path / "b.nv")]
        subprocess.run(command, capture_output=True, check=True)
        assert (tmp_path / "b.nv").read_bytes() == path.read_bytes()


def test_update_with_no_changes_needs_an_old_file(tmp_path):
    path = shutil.copy(FROZEN / "tags-1.nv", tmp_path)
    assert [CliRunner().invoke(main, ["update", path]).exit_code for _ in range(2)] == [0, 2]


def test_a_new_hilbert_secret_follows_from_the_old_secret_and_stays_private(tmp_path):
    sections = storage.read(FROZEN / "hilbert-1.nv")
    old = msgspec.msgpack.decode(sections["model"].read())
    sections["model"] = Blob.of(msgspec.msgpack.encode(old | {"key": os.urandom(32)}))
    storage.write(other := tmp_path / "other.nv", sections, private=False)
    label_as_format_1(other)
    indexes = Index.open(FROZEN / "hilbert-1.nv"), Index.open(other)
    models = [old, *(msgspec.msgpack.decode(index._model) for index in indexes)]
    assert len({m["key"] for m in models}) == len({m["shuffle"] for m in models}) == 3
    indexes[0].save(tmp_path / "new.nv")
    assert (tmp_path / "new.nv").stat().st_mode & 0o077 == 0


def test_text_is_converted_without_its_model_and_keeps_its_goal(tmp_path, monkeypatch):
    assert "typed" in Index.open(FROZEN / "text-1.nv").report.queries
    with monkeypatch.context() as patch:
        patch.delitem(builtin.RECIPES, "hybrid")
        index = Index.open(FROZEN / "text-1.nv")
    assert "without its text model" in index.report.notes[-1]
    answers_as_released(index, "text")
    assert Client(Broker(index)).search("AD 3")[0].id == "ad-3"
    index.save(tmp_path / "new.nv")
    assert recipe_of(tmp_path / "new.nv")["goal"]["recall"] == index.report.target_recall == 0.8
    with pytest.raises(EncoderMismatchError):
        Index.open(FROZEN / "text-1.nv", encoder="wordllama")


def test_a_later_file_that_is_labelled_as_format_1_is_damaged(tiny_index, tmp_path):
    tiny_index.save(path := tmp_path / "a.nv")
    label_as_format_1(path)
    with pytest.raises(DamagedIndexError):
        Index.open(path)


def test_conversion_hides_no_field_that_the_file_would_lose():
    ads = {"id": [1], "advertiser": ["A"], "cpc": [2.0], "bids": [3], "meta": [{"bid": 2}]}
    assert _ad_money(Fields(pl.DataFrame(ads)), ()) == ("cpc",)
