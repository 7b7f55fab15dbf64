"""A record comes back as it was given, whatever its neighbours hold."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError
from nearveil.cli import main

VALUES = [
    *(False, True, 1, 10001, 1.0, 1.5, "02134", "red", "", None, 2**63, 2**64, -(10**40)),
    *(["red"], [], [1, 2.5], [1, "a", None], {}, {"a": 1}, {"a": "one", "b": None}),
    *([{"a": 1}], [{"a": 1, "b": 2}], [[1], 2]),
]


def item(key, **fields):
    return {"id": key, "vector": [1, 2], **fields}


def written(records):
    """JSON tells 1 from 1.0 and from true, which `==` does not."""
    kept = ({k: v for k, v in one.items() if k not in ("vector", "score")} for one in records)
    return sorted(json.dumps(one, sort_keys=True) for one in kept)


def hits(index, **rules):
    return [hit.as_dict() for hit in Client(Broker(index)).search([1, 2], 100, **rules)]


def ids(index, **rules):
    return {hit["id"] for hit in hits(index, **rules)}


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_records_agree_with_a_dict_through_a_build_and_updates(form, tmp_path):
    rng, truth, path = random.Random(0), {}, tmp_path / "a.nv"

    def source(keys, names):
        rows = [item(key, **{n: rng.choice(VALUES) for n in rng.sample(names, 2)}) for key in keys]
        truth.update({row["id"]: row for row in rows})
        text = json.dumps(rows, indent=1) if form == "json" else "\n".join(map(json.dumps, rows))
        (tmp_path / "items").write_text(text)
        return rows if "e" in names else tmp_path / "items"

    Index.build(source([*range(50), "x", 2**63], "abc")).save(path)
    for names in "bcdA", ["e", ""]:
        assert written(Index.open(path).records()) == written(truth.values())
        Index.open(path).updated(source(rng.sample(range(70), 2), names)).save(path)
    assert written(hits(Index.open(path))) == written(truth.values())
    assert Index.open(path).updated([*truth.values()]).report.change.replaced == 0


@pytest.mark.parametrize("make", [pl.DataFrame, pd.DataFrame])
def test_frames_of_different_types(make):
    old = item("a", v=False, w=10001, x=10001, y="red", z={"a": 1})
    new = item("b", v="no", w=1.5, x="02134", y=["red"], z={"b": 2})
    assert written(hits(Index.build(make([old])).updated(make([new])))) == written([old, new])


@pytest.mark.parametrize("value", ["text", 1])
def test_a_key_may_be_empty(value):
    rows = [item(1, **{"": value})]
    assert written(hits(Index.build(rows))) == written(rows)


def test_a_pandas_column_of_mixed_objects():
    rows = [item(number, x=value) for number, value in enumerate(VALUES)]
    assert written(hits(Index.build(pd.DataFrame(rows, dtype=object)))) == written(rows)


def test_keys_of_one_item_cost_the_others_nothing():
    vectors = np.random.default_rng(0).normal(size=(600, 8)).tolist()
    rows = [
        {"id": n, "vector": vector, "specs": {f"inner{n}": n}, f"outer{n}": n}
        for n, vector in enumerate(vectors)
    ]
    index = Index.build(rows, filters=["outer599"])
    (hit,) = Client(Broker(index)).search(vectors[0], 1, where="outer599=599")
    assert hit.record == {"specs": {"inner599": 599}, "outer599": 599}
    assert len(index.manifest.records.fields) < 100


def test_only_the_value_that_is_too_deep_becomes_text():
    deep = json.loads("[" * 11 + "]" * 11)
    found = hits(Index.build([item(1, x=deep), item(2, x=deep[0])]))
    assert written(found) == written([item(1, x="[" * 11 + "]" * 11), item(2, x=deep[0])])


def test_csv_and_json_upserts_through_the_command(tmp_path):
    old, new, path = tmp_path / "old.jsonl", tmp_path / "new.csv", tmp_path / "a.nv"
    rows = [item(1, zip=10001, sale=False), item(2, zip=10002), item(2**100, zip=2**100)]
    old.write_text("\n".join(map(json.dumps, rows)))
    new.write_text('ID,vector,Zip\n2,"[1,2]",02134\n02,"[1,2]",10001\n')
    np.save(tmp_path / "q.npy", [1, 2])
    run("build", old, "--out", path, "--filter", "zip")
    assert "have zip as text" in run("update", path, "--upsert", new, "--json")
    search = "search", path, "--vectors", tmp_path / "q.npy", "-k", 9
    expected = rows[0], item(2, zip="02134"), item("02", zip="10001"), item(str(2**100), zip=2**100)
    assert written(json.loads(run(*search, "--json"))["hits"]) == written(expected)
    assert "02134" in run(*search)
    assert ids(Index.open(path), where="zip=10001") == {1, "02"}

    run("build", new, "--out", path)
    run("update", path, "--upsert", old)
    assert written(hits(Index.open(path))) == written(
        [*rows[:2], item("02", Zip="10001"), expected[3]]
    )


def test_filters_and_distinct_on_a_mixed_field():
    rows = [item(0, x="red"), item(1, x=7), item(2, x=False), item(3), item(4, X="red")]
    index = Index.build(rows, filters=["x"]).updated([item(5, x=["red", 7]), item(6, x="7")])
    assert ids(index, where="x=red") == {0, 4, 5}
    assert ids(index, where="x!=7") == {0, 2, 3, 4}
    assert ids(index, where={"x": False}) == {2}
    assert ids(index, where="x=") == {3}
    assert len(ids(index, distinct="x")) == 5
    with pytest.raises(InputError, match="'x' is nested"):
        index.updated([item(7, x={"a": 1})])


def test_a_change_touches_only_its_own_id():
    keys = ["A1", "A1 ", " A1", "a1", 1, "01", "1.0", "+1"]
    index = Index.build([item(one) for one in keys])
    for changed, kept in (keys[::4], keys[1:4] + keys[5:]), (keys[1:4] + keys[5:], keys[::4]):
        assert index.updated(delete=[*map(str, changed)]).ids() == kept
        after = index.updated([item(key, x=1) for key in changed])
        assert written(after.records()) == written(
            [*(item(key, x=1) for key in changed), *map(item, kept)]
        )


def test_ids_that_only_look_like_numbers():
    index = Index.build([item(1), item(2), item(3)])
    assert ids(index.updated(delete=["01", " 1", "+1", "1.0", "2", 3.0])) == {1}
    assert ids(index.updated([item("01"), item("1 "), item("2")])) == {1, "2", 3, "01", "1 "}


def test_a_trimmed_id_that_could_mean_another_is_refused(tmp_path):
    (tmp_path / "new.csv").write_text('id,vector\n"A1 ","[1,2]"\n')
    with pytest.raises(InputError, match="may mean the index's 'A1 '"):
        Index.build([item("A1"), item("A1 ")]).updated(tmp_path / "new.csv")


def test_an_index_with_typed_columns_is_updated_whole():
    index = Index.open(Path(__file__).parent / "frozen" / "typed-columns-1.nv")
    rows = [
        item(1, big=2**63, sizes=["S", "M"], specs={"a": 1.5}, sale=False),
        item(2**63, big=1, sizes=None, specs={"a": None}, sale=True),
    ]
    assert written(hits(index)) == written(rows)
    assert [deal.bid for deal in index.deals()] == [1, 2]  # kept for billing, though in no record
    changed = index.updated([new := item("x", sizes="M", sale="no")])
    assert written(hits(changed)) == written([*rows, new])
    assert ids(changed, where="sizes=M") == {1, "x"}
    assert ids(index.updated(delete=[2**63])) == {1}
