"""Exact words beside the vectors of a text index."""

import asyncio
import json
import os
import zlib

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from nearveil import AsyncClient, Broker, Client, FunctionEncoder, Index, InputError, MessageError
from nearveil.cli import main
from nearveil.search.fitting.source import Stored
from nearveil.search.wire import pace
from nearveil.search.wire.arrays import Candidates
from nearveil.search.wire.space import Space
from nearveil.search.words import tally
from nearveil.search.words.fusing import Fusion
from nearveil.search.words.postings import Matches, PostingReader

FILLER = "steel door shelf handle white compact large family kitchen energy light quiet".split()  # noqa: SIM905
SPECIAL = {
    "fridge": "CDA PC-87 SC American fridge",
    "phone": "Panasonic kxtg6700 cordless phone",
    "shoes": "Running shoes for marathons",
    "long": " ".join(FILLER * 80) + " with a xylophone",
    "tokyo": "東京タワーの夜景ポスター",
    "rice": "ข้าวหอมมะลิจากเชียงใหม่",
    "cafe": "Crème brûlée torch",
    "550e8400-e29b-41d4-a716-446655440000": "A lamp",
    "4711": "Cologne",
}


def blind(texts):
    """An encoder that knows nothing of words, so that only postings can find one."""
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return [np.random.default_rng(seed).normal(size=64) for seed in seeds]


BLIND = FunctionEncoder(blind)


def catalogue(count=300):
    rng = np.random.default_rng(0)
    texts = {f"item-{n}": " ".join(rng.choice(FILLER, 6)) + f" zq{n}x" for n in range(count)}
    rows = [{"id": key, "title": text} for key, text in (texts | SPECIAL).items()]
    rows = [row | {"shelf": f"s{n % 3}", "gtin": None} for n, row in enumerate(rows)]
    rows[5]["gtin"] = "04006381333931"
    return rows


@pytest.fixture(scope="module")
def shop():
    return Index.build(catalogue(), text_columns=["title"], encoder=BLIND, filters=["shelf"])


@pytest.fixture(scope="module")
def client(shop):
    return Client(Broker(shop), encoder=BLIND)


class Tap:
    """A broker that keeps its requests, and may change its manifest and its postings."""

    def __init__(self, index, lie=None, edit=lambda words: None):
        self.broker, self.lie, self.requests = Broker(index), lie, []
        self.published = msgspec.msgpack.decode(index.manifest_bytes)
        edit(self.published["words"])

    def manifest(self, fresh):
        return msgspec.msgpack.encode(self.published)

    def exchange(self, request, reply_limit):
        self.requests.append(msgspec.msgpack.decode(request))
        reply = msgspec.msgpack.decode(self.broker.answer(request))
        if self.lie and "words" in reply:
            reply["words"] = self.lie(len(reply["words"]))
        return msgspec.msgpack.encode(reply)

    def sizes(self):
        return [len(one["body"]) + len(one.get("words", b"")) for one in self.requests]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        *[(query, "fridge") for query in ("pc87sc", "PC-87 SC", "pc 87 sc", "PC87-SC", "pc.87")],
        *[(query, "phone") for query in ("KX-TG6700", "kx tg 6700", "a KX-TG6700 for sale")],
        *[(query, "item-5") for query in ("4006381333931", "4 006381 333931", "400-638133393-1")],
        ("marathon run", "shoes"),
        ("xylophones", "long"),
        ("東京の夜景", "tokyo"),
        ("夜", "tokyo"),
        ("หอมมะลิ", "rice"),
        ("CREME BRULEE", "cafe"),
        ("item 217", "item-217"),
        ("550E8400-E29B-41D4-A716-446655440000", "550e8400-e29b-41d4-a716-446655440000"),
        ("4711", "4711"),
        (" ".join(FILLER) + " cordless panasonic kxtg6700", "phone"),
    ],
)
def test_words_find_what_vectors_cannot(client, query, wanted):
    assert client.search(query)[0].id == wanted


def test_codes_are_found_under_their_many_names_and_at_any_depth():
    names = ["EAN13", "GTIN13", "gtin_13", "Article number", "Manufacturer Part Number"]
    fields = [{name: f"400638133393{n}"} for n, name in enumerate(names)]
    fields += [{"variants": [{"sku": "A-1"}, {"sku": "4006381333935"}]}]
    fields += [{"specs": '{"ean": 4006381333936}'}, {"phone_number": "4006381333937"}]
    rows = [{"id": n, "title": f"thing {n}", **own} for n, own in enumerate(fields)]
    index = Index.build(rows, text_columns="title", encoder=BLIND)
    assert sorted(index.report.code_fields) == sorted([*names, "variants.sku", "specs.ean"])
    index = index.updated([{"id": 8, "title": "new", "box": {"UPC": 4006381333938}}], encoder=BLIND)
    queries = [f"400638133393{n}" for n in range(9)]
    found = Client(Broker(index), encoder=BLIND).search_each(queries, min_score=0.5)
    assert [[hit.id for hit in hits] for hits in found] == [[n] * (n != 7) for n in range(9)]


def test_a_code_in_pieces_scores_high_though_its_pieces_are_elsewhere():
    index = Index.build(["fridge pc87sc", "pc case", "87 cm shelf", "sc cable"], encoder=BLIND)
    hits = Client(Broker(index), encoder=BLIND).search("PC-87 SC", min_score=0.45)
    assert [hit.id for hit in hits] == [0]


@pytest.mark.parametrize(
    "options", [{"route": "hilbert"}, {"route": "lsh", "metric": "l2"}, {"metric": "dot"}]
)
def test_every_route_and_metric_has_words(options):
    index = Index.build(catalogue(100), encoder=BLIND, recall=0.5, **options)
    searcher = Client(tap := Tap(index), encoder=BLIND)
    assert searcher.search("pc87sc")[0].id == "fridge"
    assert tap.sizes() == [sent for sent, _ in index.manifest.round_trips(3)]


def test_words_reach_items_in_clusters_that_were_not_probed():
    rows = [{"title": f"plain zq{n}x", "side": n % 2} for n in range(9000)]
    index = Index.build(rows, encoder=BLIND, recall=0.3, filters=["side"])
    assert index.manifest.route.product.rows < 0.7 * len(index)
    assert index.manifest.records.vectors == "none"
    searcher = Client(Broker(index), encoder=BLIND)
    wanted = [*range(1, 9000, 600)]
    found = searcher.search_each([f"zq{n}x" for n in wanted], 1, where="side=1")
    assert [hit.id for (hit,) in found] == wanted
    assert searcher.search("4711", 1)[0].score < 0.7  # a row number is no word


def test_an_item_that_has_the_whole_query_passes_the_advised_least_score(client):
    queries = "xylophone", "item-217", "4-00638-13339-31", "4711"
    found = client.search_each(queries, 1, min_score=0.6)
    assert [hit.id for hits in found for hit in hits] == ["long", "item-217", "item-5", "4711"]


def test_a_filter_finds_the_items_that_have_a_common_word_only_faintly():
    rows = [{"title": f"tv zq{n}x", "cheap": False} for n in range(700)]
    rows += [{"title": f"{' '.join(FILLER * 2)} tv {n}", "cheap": True} for n in range(5)]
    rows += [{"title": f"radio {n}", "cheap": True} for n in range(20)]
    searcher = Client(Broker(Index.build(rows, encoder=BLIND, filters="cheap")), encoder=BLIND)
    hits = searcher.search("tv", 10, where={"cheap": True}, min_score=0.6)
    assert sorted(hit.id for hit in hits) == [*range(700, 705)]


def test_a_score_is_the_cosine_raised_by_bm25():
    texts = ["red red fox", "red hen on a nest of straw", "grey fox", "blue whale"]
    index, query = Index.build(texts, encoder=BLIND), "red fox"
    searcher, cosines = Client(Broker(index), encoder=BLIND), BLIND.encode(texts)
    cosines = cosines @ BLIND.encode([query])[0]
    lengths = np.array([len(text.split()) for text in texts])
    counts = 2 * np.array([[text.split().count(word) for text in texts] for word in query.split()])
    shares = (counts / (counts + 0.9 * (0.6 + 0.4 * lengths / lengths.mean()))).mean(axis=0)

    def scores(**options):
        return [
            hit.score for hit in sorted(searcher.search(query, 4, **options), key=lambda h: h.id)
        ]

    assert scores(words=False) == pytest.approx(cosines, abs=1e-6)
    assert scores() == pytest.approx(1 - (1 - cosines) * np.exp(-2 * shares), abs=0.02)


def test_an_item_that_only_words_found_gets_the_similarity_of_its_like():
    shares = np.linspace(0.05, 0.6, 40)
    matches = Matches(np.array([*range(40), 100, 101]), np.append(shares, [0.2, 1.0]))
    fusion = Fusion.of(matches, Space("cosine", 1, 1), np.ones(1), 200)
    # The last candidate has only a bound, which must not pass for its similarity.
    scored = Candidates(np.array([[*range(40), 100]]), np.append(shares / 2, -1)[None], 1)
    joined = fusion.joined(scored)
    assert np.isfinite(joined.similarities).sum() == 43
    estimates = 1 - (1 - joined.similarities[0, -2:]) / np.exp(-2 * np.array([0.2, 1]))
    assert estimates == pytest.approx([0.1, shares[-10] / 2], abs=1e-3)


def test_filters_and_distinct_hold_for_words(client):
    assert all(hit.record["shelf"] == "s1" for hit in client.search("pc87sc", 5, where="shelf=s1"))
    hits = client.search("steel door", 5, distinct="shelf")
    assert sorted(hit.record["shelf"] for hit in hits) == ["s0", "s1", "s2"]


def test_a_least_score_keeps_nonsense_out(tmp_path):
    path = tmp_path / "shop.nv"
    Index.build(["waterproof hiking boots", "a tent for two", "sourdough starter"]).save(path)

    def by_command(text):
        arguments = ["search", str(path), "--text", text, "--min-score", "0.5", "--json"]
        return [hit["id"] for hit in json.loads(CliRunner().invoke(main, arguments).stdout)["hits"]]

    assert [by_command("asdfgh"), by_command("boot")] == [[], [0]]
    assert asyncio.run(AsyncClient(path).search("asdfgh", min_score=0.5)) == []
    with pytest.raises(InputError, match="min_score"):
        Client(path).search("boots", min_score=float("nan"))


def test_an_update_counts_only_what_changed_and_agrees_with_a_build(shop, monkeypatch):
    new = [
        {"id": "phone", "title": "Gigaset A-415 handset", "shelf": "s0"},
        {"id": "drill", "title": "Makita DHP484 drill", "shelf": "s1", "mpn": "77/QQ"},
    ]
    read, item_words = [], tally.item_words
    monkeypatch.setattr(tally, "item_words", lambda text: read.append(text) or item_words(text))
    updated = shop.updated([*catalogue()[20:40], *new], delete=["fridge"], encoder=BLIND)
    assert read == [row["title"] for row in new]

    searcher = Client(Broker(updated), encoder=BLIND)
    found = searcher.search_each(["a415", "77qq", "zq9x", "pc87sc", "kxtg6700"], min_score=0.6)
    assert [[hit.id for hit in hits] for hits in found] == [
        ["phone"],
        ["drill"],
        ["item-9"],
        [],
        [],
    ]
    afresh = Index.build([*updated.records()], text_columns=shop.report.text_columns, encoder=BLIND)
    ours, theirs = (Stored.of(index._source).tally for index in (updated, afresh))
    assert np.array_equal(ours.keys, theirs.keys)
    assert np.array_equal(ours.counts.toarray(), theirs.counts.toarray())


def test_an_update_keeps_the_postings_unless_a_word_changes(shop):
    moved = shop.updated(patch=[{"id": "item-5", "shelf": "s0"}])
    assert moved.record("item-5")["shelf"] == "s0"
    assert moved.manifest.words == shop.manifest.words

    # A code changes the item's words, but not its vector or its slot.
    recoded = moved.updated(patch=[{"id": "item-5", "gtin": "05012345678900"}])
    searcher = Client(Broker(recoded), encoder=BLIND)
    found = searcher.search_each(["05012345678900", "04006381333931"], min_score=0.6)
    assert [[hit.id for hit in hits] for hits in found] == [["item-5"], []]


def test_traffic_is_the_same_for_every_query_option_and_lie(shop):
    usual = [sent for sent, _ in shop.manifest.round_trips(3)]
    cases = [("pc87sc", {}), ("a " * 500, {"min_score": 2}), ("tent", {"words": False})]
    for lie in None, bytes, os.urandom, lambda size: b"\xff" * size:
        searcher = Client(tap := Tap(shop, lie), encoder=BLIND)
        for query, options in [*cases, (np.ones(64), {})]:
            searcher.search(query, **options)
        assert tap.sizes() == usual * 4
    assert len(usual) == 2


def test_the_postings_have_a_secret_of_their_own(shop, monkeypatch):
    from nearveil.lattice import sampling

    drawn, secrets = [], sampling.secrets
    monkeypatch.setattr(sampling, "secrets", lambda n: drawn.append(n) or secrets(n))
    searcher = Client(tap := Tap(shop), encoder=BLIND)
    for _ in range(2):
        searcher.search("pc87sc")
    assert drawn == [1, 1, 1] * 2
    first, second = (np.frombuffer(one["words"], np.uint8) for one in tap.requests[::2])
    assert stats.chisquare(np.bincount((first - second) >> 5)).pvalue > 1e-9


def test_the_fetch_comes_no_sooner_for_easy_postings(shop, monkeypatch):
    now, effort, times, matches = [0.0], [1.0], [], PostingReader._matches

    def spend(seconds):
        now[0] += seconds
        return now[0]

    class Clocked(Tap):
        def exchange(self, *arguments):
            times.append(now[0])
            return super().exchange(*arguments)

    monkeypatch.setattr(PostingReader, "_matches", lambda *all: spend(effort[0]) and matches(*all))
    monkeypatch.setattr(pace, "perf_counter", lambda: spend(1e-4))
    monkeypatch.setattr("time.sleep", spend)
    searcher = Client(Clocked(shop), encoder=BLIND)
    for effort[0] in 1.0, 0.0, 0.3, 1.0:
        searcher.search("pc87sc")
    assert np.ptp(np.diff(times)[2::2]) < 1e-6


@pytest.mark.parametrize(
    "change",
    [
        {"lists": 1000},
        {"common": b""},
        {"common": b"\0"},
        {"common": b"\xff" * 7},
        {"rare_columns": 1 << 20},
    ],
)
def test_postings_that_do_not_add_up_are_refused_before_any_request(shop, change):
    tap = Tap(shop, edit=lambda words: words.update(change))
    with pytest.raises(MessageError, match="manifest is malformed"):
        Client(tap, encoder=BLIND).search("boots")
    assert not tap.requests


def test_texts_with_no_words_still_build():
    index = Index.build([f"{'!' * n}?" for n in range(1, 4)], encoder=BLIND)
    assert Client(Broker(index), encoder=BLIND).search("!!?")[0].id == 1


def test_a_typo_of_a_common_word_counts_unless_an_item_has_it_as_typed():
    texts = [f"kettle model{n}" for n in range(20)] + [f"toaster unit{n}" for n in range(20)]
    client = Client(Broker(Index.build([*texts, "settle", "kittle"], encoder=BLIND)), encoder=BLIND)
    for typo in "ketle", "kettel", "kettole", "kertle":
        assert {hit.id for hit in client.search(typo, 5)} <= {*range(20)}
    for query, only in ("kittle", 41), ("settle", 40):
        assert [hit.id for hit in client.search(query, 5, min_score=0.55)] == [only]
    assert client.search("gettle", min_score=0.55) == []  # the first letter must be right


def test_a_real_word_that_no_item_has_is_not_taken_for_a_typo():
    texts = [f"{word} model{n}" for word in ("power", "red", "glass", "ray") for n in range(20)]
    client = Client(Broker(Index.build(texts, encoder=BLIND)), encoder=BLIND)
    assert len(client.search("powwer", min_score=0.55)) == 3
    for word in "grass", "grasses", "reading", "raked":
        assert client.search(word, min_score=0.55) == [], word
