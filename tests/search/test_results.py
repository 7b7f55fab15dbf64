"""Searches against scikit-learn's exact scores."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances, linear_kernel

from nearveil import Broker, Client, Index, InputError
from nearveil.catalog import read_queries
from nearveil.lattice import noise


@pytest.fixture
def as_if_large(monkeypatch):
    """Small catalogues get exact scores from vectors in their records. This turns that off."""
    monkeypatch.setattr("nearveil.search.fitting.goal._SMALL_VECTORS", 0)


def exact_scores(metric, queries, items):
    if metric == "l2":
        distance = euclidean_distances if sparse.issparse(items) else cdist
        return -distance(queries, items)
    if metric == "jaccard":
        return 1 - cdist(queries.toarray() != 0, items.toarray() != 0, "jaccard")
    return (cosine_similarity if metric == "cosine" else linear_kernel)(queries, items)


def measure(index, items, queries, k=10):
    """Return the recall, and each returned score beside the true one."""
    client, shares, pairs = Client(Broker(index)), [], []
    for query, row in zip(
        queries, exact_scores(index.manifest.space.metric, queries, items), strict=True
    ):
        hits = client.search(query, k)
        ids, scores = [hit.id for hit in hits], [hit.score for hit in hits]
        assert len(set(ids)) == len(ids) == min(k, len(row))
        assert scores == sorted(scores, reverse=True)
        shares.append(np.mean(row[ids] >= np.sort(row)[-len(ids)] - 1e-14))
        pairs += zip(scores, row[ids], strict=True)
    return np.mean(shares), *np.array(pairs).T


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
def test_recall_and_scores_hold_on_fresh_queries(metric, blobs):
    items = blobs(9_000, 32) * np.random.default_rng(0).uniform(30, 40, (9_000, 1))
    index = Index.build(items, metric=metric, recall=0.95)
    recall, scores, true = measure(index, items, 35 * blobs(60, 32, seed=1))
    assert "probed" in index.report.layout
    assert recall >= 0.94
    assert scores == pytest.approx(true, rel=0.01)


def test_the_reported_recall_is_the_one_that_searches_get():
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(9_000, 32)), rng.normal(size=(100, 32))
    index = Index.build(items, recall=0.7, queries=queries)
    assert index.report.queries == "100 of your queries"
    (stated,) = (one for one in index.report.findings if "your" in one.searches and one.k == 10)
    assert 0.7 <= index.report.recall <= stated.recall < 0.95
    assert measure(index, items, queries)[0] == pytest.approx(stated.recall, abs=0.015)


def test_an_items_distance_to_itself_is_only_the_noise_of_encryption(index, vectors):
    # The bias makes the plaintext score exactly zero here, so what remains must fit the formula.
    client, product = Client(Broker(index)), index.manifest.route.product
    radii = np.frombuffer(index.manifest.route.scales, "<f8").reshape(3, -1)[1]
    span = 1.5 * (radii.max() * index.manifest.space.scale) ** 2 / 0.49
    columns = index.matrices["rank"].places[0].columns
    bound = 7 * span * noise.deviation(128 * columns**0.5, product.query_bits, 1)
    for row in range(30):
        (hit,) = client.search(vectors[row], 1)
        assert hit.id == row
        assert hit.score**2 / 2 < bound


@pytest.mark.parametrize(("count", "dimensions"), [(1, 2), (3, 4096), (150, 1536), (10_000, 2)])
def test_sizes_at_the_limits(count, dimensions):
    rng = np.random.default_rng(0)
    items = rng.normal(size=(count, dimensions))
    index = Index.build(items, metric="l2")
    recall, scores, true = measure(index, items, rng.normal(size=(12, dimensions)))
    assert recall >= 0.9
    assert scores == pytest.approx(true, rel=0.01, abs=0.005)


def test_k_of_100(index, vectors, blobs):
    assert measure(index, vectors, blobs(5, 32, seed=1), k=100)[0] > 0.8


@pytest.mark.parametrize("distinct", [1, 40])
def test_duplicates_are_all_separate_hits(distinct):
    items = np.repeat(np.random.default_rng(0).normal(size=(distinct, 64)), 6000 // distinct, 0)
    recall, scores, _ = measure(Index.build(items), items, items[::500])
    assert recall == 1
    assert scores == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_outliers_are_found_and_blur_nothing_else(metric, blobs):
    items = blobs(9000, 40)
    items[:5] *= 1e3
    items[5] *= 1e8
    index = Index.build(items, metric=metric)
    recall, scores, true = measure(index, items, blobs(60, 40, seed=1))
    assert recall >= 0.9
    assert np.mean(abs(scores - true) < 0.02 * abs(true)) > 0.95  # an outlier's own are coarser
    if metric == "l2":
        assert [hit.id for (hit,) in Client(Broker(index)).search_each(items[:6], 1)] == [*range(6)]


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_columns_on_very_different_scales(metric):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5030, 6)) * [1e5, 300, 1, 1, 0.01, 0]
    rows[:, 0] += 1.7e9 if metric == "l2" else 1e6
    items, queries = rows[30:], rows[:30]
    assert measure(Index.build(items, metric=metric), items, queries)[0] >= 0.9


def test_a_row_of_zeros_has_cosine_zero():
    hits = Client(Broker(Index.build([[1, 0], [0, 0], [-1, 0]]))).search([2e-170, 0], 5)
    assert [(hit.id, hit.score) for hit in hits] == [(0, 1), (1, 0), (2, -1)]


@pytest.mark.parametrize("metric", ["cosine", "l2", "jaccard"])
def test_wide_sparse_vectors_get_exact_scores(metric):
    rng = np.random.default_rng(0)
    topics = rng.integers(100_000, size=(40, 60))
    columns = topics[rng.integers(40, size=(130, 1)), rng.integers(60, size=(130, 25))]
    places = np.repeat(np.arange(130), 25), columns.ravel()
    rows = sparse.csr_array((rng.uniform(1, 2, 130 * 25), places), (130, 100_000))
    items, queries = rows[30:], rows[:8]
    recall, scores, true = measure(Index.build(items, metric=metric), items, queries, k=2)
    assert recall >= 0.9
    assert scores == pytest.approx(true, abs=1e-5)


def test_jaccard_ranks_by_jaccard_and_not_by_cosine():
    subset, overlapping = {*"abcd"}, {*"abcdefg", *"uvwxyz"}
    index = Index.build([subset, overlapping], metric="jaccard")
    (hit,) = Client(Broker(index)).search({*"abcdefghij"}, 1)
    assert (hit.id, hit.score) == (1, 7 / 16)


def test_whole_numbers_are_tags_under_jaccard():
    client = Client(
        Broker(Index.build([[12, 907, 2044], [5, 12, 77], [1, 2, 3]], metric="jaccard"))
    )
    for query in [5, 77], {5, 77}, np.array([5, 77]), "5; 77":
        assert [(hit.id, hit.score) for hit in client.search(query, 1)] == [(1, 2 / 3)]


def test_windows_tell_apart_the_items_of_tight_distant_groups():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(10, 8)) * 300)[rng.integers(10, size=320)] + rng.normal(size=(320, 8))
    assert measure(Index.build(rows[20:], metric="l2", route="lsh"), rows[20:], rows[:20])[0] > 0.9


@pytest.mark.usefixtures("as_if_large")
def test_scores_stay_true_where_one_column_dwarfs_the_rest():
    rows = np.random.default_rng(0).normal(size=(6_030, 16)) * [15, 3e4, *[1] * 14]
    _, scores, true = measure(Index.build(rows[30:], metric="l2"), rows[30:], rows[:30])
    assert scores == pytest.approx(true, rel=0.01)


def test_named_columns_match_by_name_and_a_pandas_index_is_no_dimension(tmp_path):
    (tmp_path / "items.csv").write_text(",x,y,z\n0,1,0,0\n1,0,1,0\n")
    (tmp_path / "queries.csv").write_text("Y,z,x\n0,0,1\n")
    client = Client(Broker(Index.build(tmp_path / "items.csv")))
    (hits,) = client.search_each(read_queries(tmp_path / "queries.csv"), 1)
    assert hits[0].as_dict() == {"id": 0, "score": 1}
    with pytest.raises(InputError, match="column 'w'"):
        client.search({"x": 1, "y": 0, "z": 0, "w": 0})


def test_records_come_back_byte_for_byte(tmp_path):
    rng = np.random.default_rng(0)
    lengths = [16_000, 0, *rng.integers(300, size=188)]
    table = pl.DataFrame(
        {
            "id": [f"00{row}" for row in range(190)],
            "note": ["".join(map(chr, rng.integers(1, 128, length))) for length in lengths],
            "tags": [["naïve", "日本", str(row)] for row in range(190)],
            "price": [None if row % 7 else row / 3 for row in range(190)],
            "vector": rng.normal(size=(190, 8)).tolist(),
        }
    )
    Index.build(table).save(tmp_path / "records.nv")
    client = Client(Broker(Index.open(tmp_path / "records.nv")))
    expected = {row["id"]: row for row in table.drop("vector").iter_rows(named=True)}
    fetched = {}
    for vector in np.ones(8), -np.ones(8):  # The nearest and the farthest hundred are all.
        fetched |= {hit.id: {"id": hit.id, **hit.record} for hit in client.search(vector, 100)}
    assert fetched == expected


@pytest.mark.parametrize(
    "options",
    [
        {"route": "hilbert", "metric": "cosine", "lists": 6},
        {"route": "hilbert", "metric": "l2", "projection": "jl"},
        {"route": "hilbert", "metric": "l2", "arrangement": "shifted", "dimensions": 6},
        {"route": "lsh", "metric": "cosine", "bits": 3, "lists": 4},
    ],
    ids=str,
)
@pytest.mark.usefixtures("as_if_large")
def test_the_other_routes_reach_the_recall_that_they_report(options, blobs):
    items, queries = blobs(2000, 34) + 3, blobs(40, 34, seed=1) + 3
    index = Index.build(items, recall=0.6, queries=queries, **options)
    recall, scores, true = measure(index, items, queries)
    assert recall > 0.55
    # A walk rounds at random, so two runs of 40 queries differ by about 0.018.
    assert recall == pytest.approx(index.report.recall, abs=0.075)
    assert scores == pytest.approx(true, rel=0.01)


@pytest.mark.parametrize(("route", "count"), [("hilbert", 1), ("hilbert", 3), ("lsh", 1)])
def test_the_other_routes_serve_tiny_catalogues(route, count):
    items = np.arange(2.0 * count).reshape(count, 2)
    assert measure(Index.build(items, metric="l2", route=route), items, items + 0.1)[0] == 1


@pytest.mark.parametrize(
    ("route", "metric"),
    [("clusters", "jaccard"), ("hilbert", "jaccard"), ("hilbert", "cosine"), ("lsh", "jaccard")],
)
def test_lists_of_tags_on_every_route(route, metric):
    rng = np.random.default_rng(0)
    topics = rng.integers(1200, size=(50, 30))
    ads = [{f"Tag {n}" for n in rng.choice(topics[row % 50], 20)} for row in range(600)]
    client = Client(Broker(Index.build(ads, route=route, metric=metric, recall=0.5)))
    for row in range(0, 600, 160):
        profile = {*sorted(ads[row])[2:], "Unheard of", "Nor this"}
        shared, sizes = len(profile & ads[row]), (len(profile), len(ads[row]))
        true = shared / (sum(sizes) - shared if metric == "jaccard" else np.prod(sizes) ** 0.5)
        best = client.search([tag.upper() for tag in profile], 3)[0]
        assert (best.id, best.score) == (row, pytest.approx(true))
    assert [hit.score for hit in client.search(["nothing known"], 2)] == [0, 0]


def test_real_images(shared):
    data = np.load(shared / "data/vectors/fashion_pca128.npz")
    items, queries = data["base"][:10_000], data["queries"][:40]
    assert measure(Index.build(items, metric="l2"), items, queries)[0] >= 0.9
