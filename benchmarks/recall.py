"""Whether the stated recall holds on hard data, for every k and under filters.

python benchmarks/recall.py SHARED [CASE...]
"""

import sys
import time
from pathlib import Path

import harness
import numpy as np
import polars as pl

from nearveil import Broker, Client, Index
from nearveil.text import load_encoder

SEARCHES = 100
KS = 1, 5, 10, 100


def shops(shared, rng):
    cities = rng.uniform([36, -10], [60, 30], (300, 2))

    def draw(count):
        return cities[rng.integers(300, size=count)] + rng.normal(0, 0.03, (count, 2))

    return draw(3000), draw(SEARCHES), "l2", {}


def near_copies(shared, rng):
    originals = rng.normal(size=(100, 128))

    def draw(rows):
        return originals[rows] + rng.normal(0, 0.01, (len(rows), 128))

    return draw(np.arange(3000) % 100), draw(rng.integers(100, size=SEARCHES)), "cosine", {}


def fashion(shared, rng):
    """Each shop has a thousandth of the items, and each region a hundredth."""
    data = np.load(shared / "data/vectors/fashion_pca128.npz")
    base, queries = (data[name].astype(np.float32) for name in ("base", "queries"))
    shop = rng.permutation(len(base)) % 1000
    return base, queries[:SEARCHES], "l2", {"shop": shop, "region": shop % 100}


def heavy_tails(shared, rng):
    centres = rng.normal(size=(200, 64))

    def draw(count):
        directions = centres[rng.integers(200, size=count)] + rng.normal(size=(count, 64))
        return directions * rng.lognormal(0, 1, (count, 1))

    return draw(50_000), draw(SEARCHES), "dot", {}


def offers(shared, rng):
    """Titles of held-out offers. Their own category seldom is the one that a filter asks for."""
    table = pl.read_parquet(shared / "data/catalogs/pricerunner.parquet").sample(
        fraction=1, shuffle=True, seed=0
    )
    vectors, rest = load_encoder().encode(table["title"].to_list()), table[SEARCHES:]
    fields = {name: rest[name].rank("dense").to_numpy() for name in ("category", "merchant_id")}
    return vectors[SEARCHES:], vectors[:SEARCHES], "cosine", fields


def similarities(base, query, metric):
    if metric == "l2":
        return -np.linalg.norm(base - query, axis=1)
    return base @ query / (np.linalg.norm(base, axis=1) + 1e-300 if metric == "cosine" else 1)


def run(base, queries, metric, fields, rng):
    base, start = base.astype(np.float64), time.perf_counter()
    table = pl.DataFrame({"id": np.arange(len(base)), "vector": base, **fields})
    index = Index.build(table, metric=metric, filters=[*fields])
    result = {
        "build_s": time.perf_counter() - start,
        "layout": index.report.layout,
        "stated": index.report.recall,
        "bytes": {k: index.bytes_per_search(k) for k in KS},
    }
    client = Client(Broker(index))
    for field in None, *fields:
        for k in KS:
            recalls, short = [], 0
            for query in queries:
                exact, where = similarities(base, query, metric), None
                if field:
                    where = {field: int(rng.choice(np.unique(fields[field])))}
                    exact[fields[field] != where[field]] = -np.inf
                possible = min(k, np.isfinite(exact).sum())
                found = [hit.id for hit in client.search(query, k, where=where)]
                least = np.sort(exact)[-possible]
                recalls.append((exact[found] >= least - 1e-12 * abs(least)).sum() / possible)
                short += len(found) < possible
            result[f"{field or 'no filter'}, k = {k}"] = [np.mean(recalls), int(short)]
    if metric != "dot":
        own = rng.choice(len(base), 3 * SEARCHES, replace=False)
        firsts = [hits[0].id for hits in client.search_each(base[own], 1)]
        result["own vector first"] = np.isclose(base[firsts], base[own], 1e-6).all(axis=1).mean()
    return result


if __name__ == "__main__":
    shared, names, results = Path(sys.argv[1]), sys.argv[2:], {}
    for case in shops, near_copies, fashion, heavy_tails, offers:
        if not names or case.__name__ in names:
            rng = np.random.default_rng(0)
            results[case.__name__] = run(*case(shared, rng), rng)
            print(case.__name__, results[case.__name__], flush=True)
    if not names:
        harness.save("recall", results)
