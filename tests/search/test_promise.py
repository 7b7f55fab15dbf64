"""The stated recall holds for every k and filter, on hard data, against exact search."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from nearveil import Broker, Client, Index
from nearveil.cli import main


def recall(index, base, queries, k, passing=None, where=None):
    client, shares, metric = Client(Broker(index)), [], index.manifest.space.metric
    for query, hits in zip(queries, client.search_each(queries, k, where=where), strict=True):
        exact = base @ query if metric == "dot" else -np.linalg.norm(base - query, axis=1)
        best = [n for n in np.argsort(-exact) if passing is None or passing[n]][:k]
        assert len(hits) == len(best)
        shares.append(len({*best} & {hit.id for hit in hits}) / len(best))
    return np.mean(shares)


@pytest.mark.parametrize(("places", "dimensions", "spread"), [(300, 2, 1e-3), (60, 64, 5e-3)])
def test_items_that_clump_are_told_apart(places, dimensions, spread):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(places, dimensions))
    points = centres[np.arange(1820) % places] + spread * rng.normal(size=(1820, dimensions))
    base, queries = points[20:], points[:20]
    index = Index.build(base, metric="l2")
    assert all(recall(index, base, queries, k) >= 0.9 for k in (1, 4, 10))
    own = Client(Broker(index)).search_each(base[::45], 1)
    assert [hit.id for (hit,) in own] == [*range(0, 1800, 45)]


def test_the_largest_dot_products_are_found_among_heavy_tailed_lengths(blobs):
    points = blobs(12_020, 32) * np.random.default_rng(0).lognormal(0, 1, (12_020, 1))
    index = Index.build(points[20:], metric="dot")
    assert recall(index, points[20:], points[:20], 100) >= 0.88


@pytest.fixture(scope="module")
def shops(vectors):
    shop = np.random.default_rng(0).permutation(len(vectors)) % 100
    table = pl.DataFrame({"vector": vectors, "shop": shop})
    return Index.build(table, metric="l2", filters=["shop"]), shop


@pytest.mark.parametrize("k", [1, 10, 45, 100])
def test_a_filter_that_few_pass_keeps_the_recall_and_fills_every_place(shops, vectors, blobs, k):
    index, shop = shops
    assert recall(index, vectors, blobs(20, 32, seed=3), k, shop == 7, {"shop": 7}) >= 0.85


def test_a_search_has_k_hits_even_where_its_probes_reach_too_few(shops, vectors):
    index, shop = shops
    meagre = (replace(index.manifest.route.efforts[0], k=100),)
    manifest = replace(index.manifest, route=replace(index.manifest.route, efforts=meagre))
    starved = Index(manifest, index.matrices, index.report, b"", {})
    hits = Client(Broker(starved)).search(vectors[0], 100, where={"shop": 7})
    assert len({hit.id for hit in hits}) == 100
    assert {shop[hit.id] for hit in hits} == {7}
    distances = np.linalg.norm(vectors[[hit.id for hit in hits]] - vectors[0], axis=1)
    errors = np.array([hit.score for hit in hits]) + distances
    assert errors.max() < 0.1  # an item that was not scored is never overrated
    assert errors.min() < -1


def test_build_says_which_searches_it_cannot_keep_the_promise_for(tmp_path, monkeypatch):
    monkeypatch.setattr("nearveil.search.routes.clusters.tuning.MOST_CANDIDATES", 256)
    monkeypatch.setattr("nearveil.search.routes.clusters.layout._LEAST_SIZE", 1000)
    monkeypatch.setattr("nearveil.limits.RANK_VECTORS", 1)
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(3000, 40)))
    said = CliRunner().invoke(main, ["build", f"{tmp_path}/a.npy", "--out", f"{tmp_path}/a.nv"])
    assert "no layout reached 0.9 on queries like the items" in said.stdout
    assert f"{Index.open(tmp_path / 'a.nv').report.recall:.3f} or more" in said.stdout


def test_distinct_hits_keep_the_recall_where_the_field_follows_the_vectors():
    rng = np.random.default_rng(0)
    city = np.arange(6_020) % 12
    points = 10 * rng.normal(size=(12, 2))[city] + rng.normal(0, 0.1, (6_020, 2))
    table = pl.DataFrame({"vector": points[20:], "city": city[20:]})
    client = Client(Broker(Index.build(table, metric="l2", distinct="city")))
    right = []
    for query, hits in zip(points[:20], client.search_each(points[:20], 10), strict=True):
        order = np.linalg.norm(points[20:] - query, axis=1).argsort()
        best = order[np.sort(np.unique(city[20:][order], return_index=True)[1])[:10]]
        assert len(hits) == 10
        right.append(len({*best} & {hit.id for hit in hits}) / 10)
    assert np.mean(right) >= 0.9


def test_an_update_that_makes_a_rare_scattered_value_keeps_the_recall(vectors, blobs):
    vectors = vectors[:9_000]
    table = pl.DataFrame({"id": range(len(vectors)), "vector": vectors, "tag": "usual"})
    on_sale = np.arange(len(vectors)) % 150 == 0
    changes = table.filter(on_sale).with_columns(tag=pl.lit("sale"))
    index = Index.build(table, metric="l2", filters=["tag"]).updated(changes)
    assert any("60 items pass" in one.searches for one in index.report.findings)
    assert recall(index, vectors, blobs(20, 32, seed=3), 30, on_sale, "tag=sale") >= 0.88
