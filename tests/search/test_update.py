import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import sparse

from nearveil import Broker, Client, Index, InputError
from nearveil.cli import main


def client_of(index):
    return Client(Broker(index))


def everything(index, query):
    return {hit.id: hit.record for hit in client_of(index).search(query, 100)}


def digests(index):
    return {fold.entries.digest for fold in index.matrices["rank"].folds}


def test_one_change_prepares_few_blocks_and_keeps_the_rest_findable(index, vectors, tmp_path):
    index.save(tmp_path / "a.nv")
    far = np.full(32, 500.0)
    Index.open(tmp_path / "a.nv").updated(far[None], ids=[12_000]).save(tmp_path / "a.nv")
    changed = Index.open(tmp_path / "a.nv")
    assert len(digests(changed) - digests(index)) == 1
    client = client_of(changed)
    assert client.search(far, 1)[0].id == 12_000
    assert [client.search(vectors[n], 1)[0].id for n in range(0, 12_000, 500)] == [
        *range(0, 12_000, 500)
    ]


def test_edits_agree_with_a_dict_through_many_rounds(blobs):
    rng, fresh = np.random.default_rng(0), iter(blobs(9_000, 32, seed=5))

    def table(keys):
        for key in keys:
            truth[key] = next(fresh), rng.bytes(rng.integers(40)).hex()
        vectors, notes = zip(*map(truth.get, keys), strict=True)
        return pl.DataFrame({"id": keys, "vector": np.array(vectors), "note": notes})

    truth = {}
    index = Index.build(table([f"a{n}" for n in range(8_400)]), metric="l2")
    for turn in range(2):
        gone, replaced = np.split(rng.choice([*truth], 30, replace=False), 2)
        lost = [truth.pop(key)[0] for key in gone]
        touched = [*replaced.tolist(), *(f"b{turn}-{n}" for n in range(40))]
        index = index.updated(table(touched), gone)
        assert index.report.change.reorganised is None
        assert index.report.items == len(truth)
        client = client_of(index)
        for key in *touched[::3], *rng.choice([*truth], 10):
            assert client.search(truth[key][0], 1)[0].id == key
        for query in lost:
            for hit in client.search(query, 5):
                vector, note = truth[hit.id]
                assert hit.record == {"note": note}
                assert hit.score == pytest.approx(-np.linalg.norm(vector - query), rel=0.03)


@pytest.mark.parametrize(("count", "copies"), [(3_000, 30), (12_000, 400)])
def test_an_upserted_near_copy_is_first_for_its_own_vector(count, copies, index, vectors):
    # The small index has vectors in its records, and the large one must be rebuilt to get them.
    old = index if count == len(index) else Index.build(vectors[:count], metric="l2")
    near = vectors[:copies] + np.random.default_rng(0).normal(0, 1e-3, (copies, 32))
    changed = old.updated(near, ids=range(count, count + copies))
    assert bool(changed.report.change.reorganised) == (old is index)
    hits = client_of(changed).search_each([*near[:20], *vectors[:5]], 1)
    assert [hit.id for (hit,) in hits] == [*range(count, count + 20), *range(5)]


def test_a_near_copy_of_many_equal_items_is_first_for_its_own_vector():
    equals = np.random.default_rng(0).normal(size=(3, 8)).repeat(500, axis=0)
    near = equals[:1] + np.eye(8)[0] / 100
    changed = Index.build(equals, metric="l2").updated(near, ids=[1_500])
    assert client_of(changed).search(near[0], 1)[0].id == 1_500


@pytest.mark.parametrize("drift", [0, 3])
def test_recall_holds_once_a_fifth_is_replaced(drift, index, vectors, blobs):
    shift = drift * np.random.default_rng(1).normal(size=32)
    now = np.vstack([blobs(2_400, 32, seed=7) + shift, vectors[2_400:]])
    changed = index.updated(now[:2_400], ids=range(2_400))
    assert bool(changed.report.change.reorganised) == bool(drift)
    client, right = client_of(changed), []
    for query in np.vstack([blobs(20, 32, seed=8) + shift, blobs(30, 32, seed=9)]):
        best = np.linalg.norm(now - query, axis=1).argsort()[:10]
        right.append(len({*best} & {hit.id for hit in client.search(query, 10)}) / 10)
    assert np.mean(right) >= 0.88


@pytest.mark.parametrize("route", ["clusters", "hilbert", "lsh"])
def test_tags_that_no_item_had_become_searchable(route):
    items = [{"id": f"i{n}", "tags": [f"t{n}", f"t{n + 1}"]} for n in range(8)]
    index = Index.build(items, metric="jaccard", route=route)
    changed = index.updated([{"id": "new", "tags": ["Unheard", "t1"]}], ["i0"])
    hits = client_of(changed).search(["unheard", "t1"], 2)
    assert [(hit.id, round(hit.score, 3)) for hit in hits] == [("new", 1), ("i1", 0.333)]


def test_sets_and_sparse_vectors_are_revised_in_place():
    rows = sparse.random_array((60, 5000), density=0.004, format="csr", rng=0)
    for metric in "jaccard", "cosine":
        mixed = rows[[3]] + rows[[4]]
        changed = Index.build(rows, metric=metric).updated(mixed, [7], ids=[99])
        assert changed.report.change.reorganised is None
        best, *others = client_of(changed).search(mixed, 3)
        assert (best.id, round(best.score, 4), {hit.id for hit in others}) == (99, 1, {3, 4})


def test_whole_numbers_widen_when_a_new_vector_needs_it():
    changed = Index.build(np.eye(3, dtype=np.uint8), metric="l2").updated([[0.5, -2, 300]], ids=[3])
    assert client_of(changed).search([0.5, -2, 300], 1)[0].score == pytest.approx(0, abs=1e-2)


def test_the_command_edits_a_text_catalogue(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, [str(argument) for argument in arguments])

    (old := tmp_path / "old.csv").write_text(
        "sku,title,price,country\n007,hiking boots,10,de\n8,frying pan,20,de\n9,kettle,5,fr\n"
        "10,desk lamp,7,fr\n"
    )
    (new := tmp_path / "new.csv").write_text(
        "Country;SKU;Title;Price\nfr;007;hiking boots;12\nde;x1;camera lens;300\n"
    )
    path = tmp_path / "shop.nv"
    assert run("build", old, "--out", path, "--filter", "country").exit_code == 0
    done = run("update", path, "--upsert", new, "--delete", "8", "nope", "--json")
    report = json.loads(done.stdout)
    assert report["change"] == {"added": 1, "replaced": 1, "deleted": 1, "reorganised": None}
    assert report["notes"] == ["there is no id 'nope' to delete"]
    assert {
        key: str(record["price"]) for key, record in everything(Index.open(path), "x").items()
    } == {
        "007": "12",
        "9": "5",
        "10": "7",
        "x1": "300",
    }
    found = run("search", path, "--text", "boots", "--where", "country=de", "--json")
    assert [hit["id"] for hit in json.loads(found.stdout)["hits"]] == ["x1"]

    before = path.stat().st_mtime_ns
    assert "0 added, 0 replaced" in run("update", path, "--upsert", new).stdout
    new.write_text("sku,title\n9,kettle\n")
    refused = run("update", path, "--upsert", new)
    assert (refused.exit_code, "no column 'country'" in refused.stderr) == (2, True)
    assert path.stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upsert": np.eye(4)}, "no ids"),
        ({"upsert": np.eye(3), "ids": [*"xyz"]}, "3 dimensions"),
        ({"upsert": [{"id": "x", "title": "boots"}]}, "built from vectors"),
        ({"upsert": np.eye(4)[:1], "ids": ["a"], "delete": "a"}, "both upserted and deleted"),
        ({"delete": [*"abcd"]}, "every item"),
    ],
)
def test_an_update_names_the_cause(options, message, tiny_index):
    with pytest.raises(InputError, match=message):
        tiny_index.updated(**options)


def test_upserts_are_read_by_the_columns_of_the_build():
    rows = [{"id": n, "embedding": [1, 0], "image": v} for n, v in enumerate([[0, 1], [1, 1]])]
    assert Index.build(rows, vector_column="image").updated(rows).report.change.replaced == 0
    flowers = pl.DataFrame({"id": range(4), "a": 1.0, "b": range(4), "c": 2.0, "kind": "iris"})
    one = pl.DataFrame({"C": 9.0, "kind": "rose", "b": 8.0, "a": 7.0, "id": 4})
    hit = client_of(Index.build(flowers, metric="l2").updated(one)).search([7, 8, 9], 1)[0]
    assert (hit.id, hit.score, hit.record) == (4, 0, {"kind": "rose"})


def test_terms_of_untouched_ads_stay_as_they_were_read():
    def ad(key, **fields):
        return {"id": key, "vector": [1, len(key)], **fields}

    def terms(index):
        return {hit.id: hit.terms for hit in client_of(index).search([1, 1], 9)}

    ends = {"a": "01/02/2027", "bb": "25/02/2027"}
    index = Index.build([ad(key, seller="Acme", cpc="1 EUR", expires=ends[key]) for key in ends])
    changed = index.updated([ad("ccc", advertiser="Other", end_date="02/25/2020")], ["bb"])
    assert terms(changed) == {
        "a": terms(index)["a"],
        "ccc": {"advertiser": "Other", "end": "1582675200"},
    }
    for fields, message in (
        ({}, "no advertiser"),
        ({"seller": "x", "cpc": "$1"}, "mixes currencies"),
        ({"seller": "x", "expires": "soon"}, "does not hold dates"),
    ):
        with pytest.raises(InputError, match=message):
            index.updated([ad("d", **fields)])


@pytest.mark.parametrize("words", ["--upsert a --upsert b", "--delete 5 --upsert a b"])
def test_no_file_is_dropped_silently(words):
    assert CliRunner().invoke(main, ["update", "x.nv", *words.split()]).stderr.startswith("Usage")
