"""Figure 1 of "Privacy Preserving Similarity Search for Online Advertising", in the clear.

python benchmarks/paper_figure.py SHARED
"""

import sys
from pathlib import Path

import harness
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from nearveil.hashing import HyperplaneHash, JohnsonLindenstrauss, hilbert_keys, sortable_keys

DIMENSIONS = 2, 4, 8, 12, 16, 24, 36, 50
QUERIES = 500
WINDOW = 32
BITS = 12


def shifted_lists(items, queries, shifts):
    """Which items lie in a query's window, on any of the shifted curves. Keys are of full width."""
    both = np.vstack([items, queries])
    cube = (both - both.min(axis=0)) / (np.ptp(both, axis=0).max() * 1.001)
    examined = np.zeros((len(queries), len(items)), bool)
    for shift in np.arange(shifts) / shifts:
        keys = sortable_keys(hilbert_keys(((cube + shift) * 2 ** (BITS - 1)).astype(int), BITS))
        order = np.argsort(keys[: len(items)])
        ranks = np.searchsorted(keys[order], keys[len(items) :])
        starts = np.clip(ranks - WINDOW // 2, 0, len(items) - WINDOW)
        np.put_along_axis(examined, order[starts[:, None] + np.arange(WINDOW)], True, axis=1)
    return examined


def buckets(items, queries):
    """Which items share a query's bucket, in any of ten tables of ten bits."""
    planes, mean = HyperplaneHash(10, n_tables=10, random_state=0).fit(items), items.mean(axis=0)
    return (planes.transform(queries - mean)[:, None] == planes.transform(items - mean)).any(axis=2)


def measure(points):
    queries, items = points[:QUERIES], points[QUERIES:]
    distances = cdist(queries, items)
    nearest = distances == distances.min(axis=1, keepdims=True)
    methods = {
        "d + 1 shifts": shifted_lists(items, queries, points.shape[1] + 1),
        "10 shifts": shifted_lists(items, queries, 10),
        "10-bit LSH": buckets(items, queries),
    }
    return {
        name: {"found": (seen & nearest).any(axis=1).mean(), "examined": seen.sum(axis=1).mean()}
        for name, seen in methods.items()
    }


def draw(results):
    figure, axes = plt.subplots(
        2, len(results), figsize=(14, 5.5), sharey="row", layout="constrained"
    )
    for (name, runs), column in zip(results.items(), axes.T, strict=True):
        for axis, quantity in zip(column, ("found", "examined"), strict=True):
            for method, marker in zip(runs[2], "os^", strict=True):
                values = [run[method][quantity] for run in runs.values()]
                axis.plot(list(runs), values, marker=marker, label=method)
            axis.grid(alpha=0.3)
        column[0].set(title=name, ylim=(0, 1.03))
        column[1].set(xlabel="Dimensions", yscale="log")
    axes[0, 0].set_ylabel("Nearest neighbour found")
    axes[1, 0].set_ylabel("Candidates examined")
    legend = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(Path(__file__).parent / "paper_figure.png", dpi=90)


def main(shared):
    rng, results = np.random.default_rng(0), {}
    for name, rows in np.load(shared / "data/vectors/uci.npz").items():
        rows = rng.permutation(rows).astype(np.float64)
        results[f"{name} ({len(rows):,})"] = {
            d: measure(JohnsonLindenstrauss(d, random_state=0).fit_transform(rows))
            for d in DIMENSIONS
            if d <= rows.shape[1]
        }
    results["uniform (10,000)"] = {d: measure(rng.random((10_000, d))) for d in DIMENSIONS}
    harness.save("paper_figure", results)
    draw(results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
