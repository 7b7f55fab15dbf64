"""`nearveil update` with a daily feed, and on the million set with small and large changes.

python benchmarks/update.py PRICERUNNER [MILLION]
"""

import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
import polars as pl


def update(index, *options):
    report, times = timed("update", index, *options)
    return {**times, "layout": report["layout"], **report["change"]}


def timed(*arguments):
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [*harness.NEARVEIL, *map(str, arguments), "--json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return report, {"seconds": time.perf_counter() - start, "cpu_seconds": cpu}


def next_feed(feed, kinds, rng):
    """The feed with 1% of its items changed, in equal parts for each kind of change."""
    rows = rng.choice(len(feed), len(feed) // 100, replace=False)
    parts = dict(zip(kinds, np.array_split(rows, len(kinds)), strict=True))

    def picked(kind):
        return pl.int_range(pl.len()).is_in([*map(int, parts.get(kind, []))])

    title = pl.col("title")
    added = feed.filter(picked("added")).with_columns(
        pl.col("id") + feed["id"].max(), title + " new model"
    )
    feed = feed.with_columns(
        pl.col("price") + picked("price"),
        pl.when(picked("title")).then(title + " refurbished").otherwise(title),
    )
    return pl.concat([feed.filter(~picked("deleted")), added])


def daily_feeds(folder, pricerunner):
    """A build and each kind of sync, in turn and three times over. The prices are made up."""
    rng, built, index = np.random.default_rng(0), folder / "built.nv", folder / "synced.nv"
    feed = pl.read_parquet(pricerunner)
    feed = feed.with_columns(price=rng.integers(10, 1_000, len(feed)))
    feed.write_parquet(folder / "first.parquet")
    days = {"prices": ["price"], "mixed": ["price", "title", "added", "deleted"]}
    results = {name: [] for name in ("build", "unchanged", *days)}
    for _ in range(3):
        results["build"].append(timed("build", folder / "first.parquet", "--out", built)[1])
        results["unchanged"].append(update(built, "--sync", folder / "first.parquet"))
        for name, kinds in days.items():
            next_feed(feed, kinds, rng).write_parquet(folder / "next.parquet")
            shutil.copy(built, index)
            results[name].append(update(index, "--sync", folder / "next.parquet"))
    return results


def upserts(folder, ids, vectors):
    pl.DataFrame({"id": ids, "vector": vectors}).write_parquet(folder / "changes.parquet")
    return "--upsert", folder / "changes.parquet"


def small_changes(folder, base, spare):
    """Each five times over, one after another on the same index."""
    np.save(folder / "base.npy", base)
    harness.build(folder / "base.npy", index := folder / "index.nv", "--metric", "l2")
    ids = iter(np.random.default_rng(0).permutation(len(base)))

    def replace(count):
        return upserts(
            folder, [next(ids) for _ in range(count)], [next(spare) for _ in range(count)]
        )

    changes = {
        "delete 1": lambda: ("--delete", next(ids)),
        "add 1": lambda: upserts(folder, [len(base) + next(ids)], [next(spare)]),
        "replace 1": lambda: replace(1),
        "replace 100": lambda: replace(100),
    }
    return {name: [update(index, *made()) for _ in range(5)] for name, made in changes.items()}


def replace_a_fifth(folder, base, queries, drifts):
    """Build on five sixths, then swap in the last sixth: a random one, or one from an edge."""
    rng = np.random.default_rng(0)
    order = np.argsort(base @ rng.normal(size=base.shape[1]) if drifts else rng.random(len(base)))
    old, new = np.split(base[order], [len(base) * 5 // 6])
    before = harness.vector_case(folder, old, queries)
    ids, now = rng.permutation(len(old))[: len(new)], old.copy()
    now[ids] = new
    shutil.move(folder / "index.nv", index := folder / "changed.nv")
    done = update(index, *upserts(folder, ids, new))
    found, costs = harness.search(index, queries, 10)
    return {
        "before": before,
        "update": done,
        "after": costs | harness.l2_recall(now, queries, found, 10),
    }


def on_a_million(folder, million):
    base, queries = np.load(million / "base.npy"), np.load(million / "queries.npy")
    return {
        "small": small_changes(folder, base, iter(queries)),
        "alike": replace_a_fifth(folder, base, queries[:500], drifts=False),
        "drifted": replace_a_fifth(folder, base, queries[:500], drifts=True),
    }


def main(pricerunner, million=None):
    with harness.scratch_folder() as folder:
        harness.save("update_feed", daily_feeds(folder, pricerunner))
        if million:
            harness.save("update", on_a_million(folder, million))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
