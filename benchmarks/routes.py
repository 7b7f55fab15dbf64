"""The three routes on Fashion-MNIST, and `hilbert` on the largest catalogue that it serves well.

python benchmarks/routes.py SHARED MILLION
"""

import sys
from pathlib import Path

import harness
import numpy as np

LARGEST = 200_000


def main(shared, million):
    fashion = np.load(shared / "data/vectors/fashion_pca128.npz")
    base, queries = fashion["base"], fashion["queries"]
    results = {"tenseal": harness.tenseal(shared)}
    with harness.scratch_folder() as folder:
        for route in "hilbert", "lsh", "clusters":
            results[route] = harness.vector_case(folder, base, queries, "--route", route)
        base, queries = np.load(million / "base.npy")[:LARGEST], np.load(million / "queries.npy")
        results["largest"] = harness.vector_case(folder, base, queries[:300], "--route", "hilbert")
    harness.save("routes", results)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
