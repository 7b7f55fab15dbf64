import json
import random

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError
from nearveil.cli import main
from nearveil.text import load_encoder

FEED = """id\ttitle\tdescription\tlink\tavailability\tprice\texpiration_date
B1\tTrail boots\tFor hiking\thttps://s.example/1\tin_stock\t129.00 EUR\t01/02/2099
B2\tSteel teapot\tHolds a litre\thttps://s.example/2\tin_stock\t19.00 EUR\t25/02/2099
B3\tDesk lamp\tDimmable\thttps://s.example/3\tin_stock\t39.00 EUR\t
"""
WORDS = ["red", "blue", "steel", "oak", "wool", "boots", "lamp", "kettle", "tent", "sofa", "knife"]


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def records(index):
    return {record["id"]: record for record in index.records()}


def search(index, query, k=9, **options):
    return Client(Broker(index)).search(query, k, **options)


@pytest.fixture
def encoded(monkeypatch):
    """The texts that the default model encodes, apart from the short queries of calibration."""
    texts, kind = [], type(load_encoder())
    embed = kind._embed
    monkeypatch.setattr(kind, "_embed", lambda self, some: texts.extend(some) or embed(self, some))
    return texts


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    (feed := tmp_path_factory.mktemp("feed") / "feed.tsv").write_text(FEED)
    return Index.build(feed, filters="availability")


@pytest.fixture
def shop(built, tmp_path):
    built.save(tmp_path / "shop.nv")
    return tmp_path / "shop.nv"


def test_daily_feeds_agree_with_a_dict_and_encode_only_new_texts(encoded):
    rng = random.Random(0)

    def item(key):
        title, description = (" ".join(rng.sample(WORDS, 4)) for _ in range(2))
        return {"id": key, "title": title, "description": description, "price": rng.randrange(99)}

    def texts(items):
        return {f"{one['title']} {one['description']}" for one in items.values()}

    feed = {key: item(key) for key in range(200)}
    index, truth = Index.build([*feed.values()]), dict(feed)
    patch = [{"id": 0, "title": "the supplement's own title"}, {"id": 1, "price": 0.5}]
    for day in range(1, 3):
        gone, rewritten, repriced = rng.sample([*feed][2:], 3)
        moved = feed.pop(gone) | {"id": -day}
        feed |= {rewritten: item(rewritten), 200 + day: item(200 + day), -day: moved}
        feed[repriced] = feed[repriced] | {"price": 100 + day}
        before, truth = truth, feed | {one["id"]: feed[one["id"]] | one for one in patch}
        encoded.clear()
        index = index.updated(sync=rng.sample([*feed.values()], len(feed)), patch=patch)
        assert sorted(t for t in encoded if t.count(" ") > 3) == sorted(
            texts(truth) - texts(before)
        )
        assert records(index) == truth
        change = index.report.change
        replaced = sum(key in before and before[key] != one for key, one in truth.items())
        assert (change.added, change.replaced, change.deleted) == (2, replaced, 1)
    for key in 0, 202, rewritten:
        (text,) = texts({key: truth[key]})
        assert search(index, text, 1)[0].record | {"id": key} == truth[key]


def test_records_are_packed_afresh_before_small_updates_make_searches_dearer():
    rng = np.random.default_rng(0)
    items = [{"id": n, "vector": [1, n], "note": rng.bytes(20).hex()} for n in range(1500)]
    index = Index.build(items, metric="l2", queries=np.eye(2))
    for item in items[::25]:
        item["note"] += rng.bytes(100).hex()
    before, after = (len(one.manifest.records.first_slots) for one in (index, index.updated(items)))
    assert after < 1.15 * before  # the records grow by a fifth, and both sides share that


def test_the_command_syncs_and_leaves_the_file_alone_when_nothing_changed(shop, tmp_path):
    (feed := tmp_path / "today.tsv").write_text(FEED.replace("B3\tDesk", "B4\tFloor"))
    assert "1 added, 0 replaced, 1 deleted" in run("update", shop, "--sync", feed).stdout
    assert Index.open(shop).ids() == ["B1", "B2", "B4"]
    written = shop.stat().st_mtime_ns
    assert "0 added, 0 replaced, 0 deleted" in run("update", shop, "--sync", feed).stdout
    assert shop.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty|no rows"),
        (FEED.splitlines()[0], "no rows"),
        (FEED[: FEED.index("https://s.example/3")], "cut short"),
        (FEED[: FEED.index("B2")].replace("01/02", "21/02"), "lacks 2 of the index's 3 items"),
        (FEED.replace("\nB", "\nC"), "lacks 3 .* 'B1', and has new ids such as 'C1'"),
    ],
)
def test_a_feed_that_looks_wrong_is_refused(text, message, built, tmp_path):
    (feed := tmp_path / "today.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        built.updated(sync=feed)


def rows_of(keys):
    return [{"id": key, "vector": [1, key]} for key in keys]


def test_a_feed_cut_between_rows_is_told_from_a_days_churn():
    rng = random.Random(0)
    index = Index.build(rows_of(range(300)), queries=np.eye(2))
    today = [*range(300, 305), *rng.sample(range(300), 285)]  # in a new order
    index = index.updated(sync=rows_of(today))
    assert index.ids() == today
    with pytest.raises(InputError, match=f"cut short.* last 5 .* '{today[-5]}' on.*max-deleted 1"):
        index.updated(sync=rows_of([999, *today[3:-5]]), max_deleted=0.5)
    with pytest.raises(InputError, match="lacks 40 of"):
        index.updated(sync=rows_of(today[40:]))
    assert len(index.updated(sync=rows_of([*today[:-5], 998, 999]))) == 287
    assert len(index.updated(sync=rows_of(today[:-5]), max_deleted=1)) == 285


def test_a_feed_cut_in_its_last_cell_is_refused(built, tmp_path):
    lines, feed = FEED.splitlines(), tmp_path / "today.tsv"
    whole = "\n".join([lines[0], lines[3], *lines[1:3]]).replace("expiration_", "g:expiration ")
    for lost in 1, 9, 10:
        feed.write_text(whole[:-lost])
        with pytest.raises(InputError, match="cut short: it stops with no line end"):
            built.updated(sync=feed)
    for text, replaced in (whole, 0), (whole[:-1] + "8", 1), (whole[:-10] + "\n", 1):
        feed.write_text(text.replace("01/02", "21/02"))
        assert built.updated(sync=feed).report.change.replaced == replaced + 1


def test_a_dotted_patch_reaches_into_json_text_and_a_list_of_one():
    cells = '{"Colour": "red", "kg": 1}', '[{"colour": "red"}]', [{"colour": "a"}, {"colour": "b"}]
    items = [{"id": n, "vector": [1, n], "specs": cell} for n, cell in enumerate(cells)]
    index = Index.build(items, filters="specs.colour")
    patched = index.updated(patch=[{"id": n, "specs.colour": "green"} for n in (0, 1)])
    assert {hit.id: hit.record for hit in search(patched, [1, 1], where="specs.colour=green")} == {
        0: {"specs": '{"Colour":"green","kg":1}'},
        1: {"specs": '[{"colour":"green"}]'},
    }
    with pytest.raises(InputError, match="any of 2 objects"):
        index.updated(patch=[{"id": 2, "specs.colour": "green"}])


def test_a_value_that_passes_no_range_is_noted_once():
    items = [{"id": n, "vector": [1, n], "price": f"{n} EUR"} for n in range(30)]
    items[0]["price"] = "call us"
    index = Index.build(items, filters="price")
    assert "on 'price' will skip the items that have 'call us'," in " ".join(index.report.notes)
    assert index.updated(patch=[{"id": 1, "price": "5 EUR"}]).report.notes == ()
    (note,) = index.updated(patch=[{"id": 1, "price": "ask"}]).report.notes
    assert "have 'ask'," in note


def test_the_share_that_a_feed_may_delete_can_be_chosen(shop, tmp_path):
    (feed := tmp_path / "today.tsv").write_text(FEED.replace("\nB3", "\nC3"))
    assert run("update", shop, "--sync", feed, "--max-deleted", 0.3).exit_code == 2
    assert run("update", shop, "--sync", feed, "--max-deleted", 30).exit_code == 2
    feed.write_text(FEED.replace("\nB", "\nC"))
    assert run("update", shop, "--sync", feed, "--max-deleted", 1).exit_code == 0
    assert Index.open(shop).ids() == ["C1", "C2", "C3"]


def test_ids_that_a_spreadsheet_rewrote_are_refused_and_other_types_are_not():
    index = Index.build(np.eye(4), ids=["007", 8, 9, "10"])
    assert index.updated(sync=np.eye(4), ids=["007", "8", 9.0, 10]).report.change.deleted == 0
    for ids in [7, 8, 9, 10], ["007", "8.0", 9, 10]:
        with pytest.raises(InputError, match="export the ids as text"):
            index.updated(sync=np.eye(4), ids=ids)


def test_a_supplemental_feed_changes_only_what_it_gives(shop, built, tmp_path, encoded):
    (patch := tmp_path / "patch.tsv").write_text(
        "ID\tg:price\tAvailability\tcustom label 0\n"
        "B1\t99.00 EUR\tOut of stock\t\nB2\t\t\tsale\nX9\t1.00 EUR\t\t\n"
    )
    report = json.loads(run("update", shop, "--patch", patch, "--json").stdout)
    assert report["notes"] == [
        "there is no id 'X9' to patch",
        "clients now also see custom_label_0",
    ]
    expected, index = records(built), Index.open(shop)
    expected["B1"] |= {"price": "99.00 EUR", "availability": "out_of_stock"}
    expected["B2"] |= {"custom_label_0": "sale"}
    assert records(index) == expected
    assert not [text for text in encoded if text.count(" ") > 2]
    assert {hit.id for hit in search(index, "boots", where="availability=in_stock")} == {"B2", "B3"}


def test_a_patch_keeps_the_terms_that_it_does_not_give(built):
    def ends(index):
        return {hit.id: hit.terms.get("end") for hit in search(index, "boots")}

    # B1's own date does not show whether its day comes first.
    patch = [{"id": "B1", "price": "1 EUR"}, {"id": "B3", "expiration_date": "1970-01-01"}]
    assert ends(built.updated(patch=patch)) == ends(built) | {"B3": "86400"}


def test_a_patch_of_one_text_column_keeps_the_others_even_if_they_are_omitted(encoded):
    items = [{"id": n, "title": word, "description": "a b c d"} for n, word in enumerate(WORDS)]
    index = Index.build(items, omit="description", text_columns=["title", "description"])
    encoded.clear()
    patched = index.updated(
        patch=[{"id": 1, "Title": "<b>Piano</b>"}, {"id": 2, "description": ""}]
    )
    assert encoded[:2] == ["Piano a b c d", "steel"]
    assert patched.record(1) == {"id": 1, "title": "<b>Piano</b>"}


def test_a_dotted_name_patches_one_part_of_an_object():
    items = [{"id": n, "vector": [1, n], "specs": {"colour": "red", "kg": n}} for n in range(3)]
    index = Index.build(items, filters="specs.colour")
    index = index.updated(patch=[{"id": 1, "specs.Colour": "blue"}])
    assert [hit.record for hit in search(index, [1, 1], where="specs.colour=blue")] == [
        {"specs": {"colour": "blue", "kg": 1}}
    ]


def test_a_patch_is_not_matched_by_a_column_that_is_only_called_id():
    index = Index.build([{"sku": 1, "id": 2, "vector": [1, 0]}], id_column="sku")
    with pytest.raises(InputError, match="which items to patch"):
        index.updated(patch=[{"id": 1, "price": 3}])


def test_vectors_and_tags_can_be_patched_or_left():
    frame = pl.DataFrame({"id": [1, 2], "vector": np.eye(2), "note": ["a", "b"]})
    index = Index.build(frame, metric="l2")
    index = index.updated(patch=np.array([[1, 0.5]]), ids=[2])
    hits = search(index.updated(patch=[{"id": 1, "note": "c"}]), [1, 0])
    assert [(hit.record["note"], round(hit.score, 3)) for hit in hits] == [("c", 0), ("b", -0.5)]

    index = Index.build([{"id": 1, "tags": ["a"]}, {"id": 2, "tags": ["b"]}], metric="jaccard")
    index = index.updated(patch=[{"id": 1, "note": "c"}, {"id": 2, "tags": ["a", "b"]}])
    assert [(hit.id, round(hit.score, 3)) for hit in search(index, ["a"])] == [(1, 1), (2, 0.5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patch": [{"price": 1}]}, "which items to patch"),
        ({"patch": [{"id": "a"}]}, "only ids"),
        ({"patch": [{"id": "a", "x": 1}, {"id": "a", "x": 2}]}, "duplicate id"),
        ({"patch": np.eye(3), "ids": [*"abc"]}, "3 dimensions"),
        ({"sync": np.eye(4)}, "no ids"),
        ({"sync": np.eye(4), "upsert": np.eye(4), "ids": [*"abcd"]}, "leave out --upsert"),
    ],
)
def test_a_sync_or_patch_names_the_cause(options, message, tiny_index):
    with pytest.raises(InputError, match=message):
        tiny_index.updated(**options)
