"""`nearveil update` on the million set: small changes, and a fifth of the items replaced.

python benchmarks/update.py MILLION
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
import polars as pl


def update(index, *options):
    start = time.perf_counter()
    command = [*harness.NEARVEIL, "update", index, *map(str, options), "--json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "layout": report["layout"], **report["change"]}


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


def main(million):
    base, queries = np.load(million / "base.npy"), np.load(million / "queries.npy")
    with harness.scratch_folder() as folder:
        results = {
            "small": small_changes(folder, base, iter(queries)),
            "alike": replace_a_fifth(folder, base, queries[:500], drifts=False),
            "drifted": replace_a_fifth(folder, base, queries[:500], drifts=True),
        }
    harness.save("update", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
