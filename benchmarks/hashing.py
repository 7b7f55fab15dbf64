"""Times nearveil.hashing beside hilbertcurve, datasketch and scikit-learn, on the same inputs."""

import statistics
import time

import datasketch
import harness
import numpy as np
from hilbertcurve.hilbertcurve import HilbertCurve
from scipy.sparse import csr_array
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from nearveil import hashing

ROUNDS = 3
SHORTEST_ROUND_S = 0.03
random = np.random.default_rng(0)


def median_ms(**calls):
    """The contenders take turns, so that a busy moment slows them alike."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < SHORTEST_ROUND_S or not count:
                call()
                count += 1
            times[name].append(elapsed / count * 1e3)
    return {f"{name}_ms": statistics.median(values) for name, values in times.items()}


def profiles(rows, features, members):
    """Binary rows, with from half to one and a half times so many nonzeros."""
    sizes = random.integers(members // 2, members * 3 // 2 + 1, rows)
    owners = np.repeat(np.arange(rows, dtype=np.int32), sizes)
    columns = random.integers(0, features, len(owners), np.int32)
    return csr_array((np.ones(len(owners)), (owners, columns)), (rows, features)).sign()


def hilbert(rows, dimensions, bits):
    cells = random.integers(0, 2**bits, (rows, dimensions))
    points, curve = cells.tolist(), HilbertCurve(bits, dimensions)
    return {"rows": rows, "dimensions": dimensions, "bits": bits} | median_ms(
        nearveil=lambda: hashing.hilbert_keys(cells, bits),
        hilbertcurve=lambda: curve.distances_from_points(points),
    )


def minhash(rows, features, members):
    matrix = profiles(rows, features, members)
    sets = [row.tolist() for row in np.split(matrix.indices, matrix.indptr[1:-1])]
    tokens = [[b"%d" % column for column in row] for row in sets]
    return {"rows": rows, "features": features, "members": members} | median_ms(
        nearveil=lambda: hashing.MinHash(128, random_state=1).fit_transform(matrix),
        datasketch=lambda: datasketch.MinHash.bulk(tokens, num_perm=128),
        datasketch_integers=lambda: datasketch.MinHash.bulk(sets, num_perm=128, hashfunc=int),
    )


def projection(rows, features, members, components):
    matrix = profiles(rows, features, members)
    models = {
        "nearveil": hashing.JohnsonLindenstrauss(components, random_state=1),
        "nearveil_sparse": hashing.JohnsonLindenstrauss(components, nonzeros=1, random_state=1),
        "sklearn": GaussianRandomProjection(components, random_state=1),
        "sklearn_sparse": SparseRandomProjection(components, dense_output=True, random_state=1),
    }
    fit = median_ms(**{name: lambda m=model: m.fit(matrix) for name, model in models.items()})
    transform = median_ms(**{name: lambda m=m: m.transform(matrix) for name, m in models.items()})
    error = {name: length_error(matrix, m.transform(matrix)) for name, m in models.items()}
    shape = {"rows": rows, "features": features, "members": members, "components": components}
    return shape | {"fit": fit, "transform": transform, "error": error}


def length_error(matrix, projected):
    """The root mean square of the relative change in each row's squared length."""
    ratios = (projected**2).sum(axis=1) / matrix.power(2).sum(axis=1)
    return float(np.sqrt(np.mean((ratios - 1) ** 2)))


def one_dense_row():
    profile, points = profiles(1, 5_000, 50).toarray(), random.normal(size=(1_000, 50))
    models = {
        "hyperplanes": (hashing.HyperplaneHash(10, n_tables=10).fit(profile), profile),
        "minhash": (hashing.MinHash(128).fit(profile), profile),
        "pstable": (hashing.PStableHash(64).fit(profile), profile),
        "projection": (hashing.JohnsonLindenstrauss(50).fit(profile), profile),
        "curve": (hashing.HilbertCurve(8).fit(points), points[:1]),
    }
    return median_ms(**{name: lambda m=m, x=x: m.transform(x) for name, (m, x) in models.items()})


if __name__ == "__main__":
    curves, sizes = [(2, 16), (16, 2), (50, 8)], [1, 100, 1_000, 20_000]
    results = {
        "hilbert": [hilbert(rows, *curve) for curve in curves for rows in sizes],
        "minhash": [
            *(minhash(rows, 5_000, 50) for rows in (1, 100, 20_000)),
            minhash(20_000, 5_000, 6),
            minhash(1_000, 100_000, 1_000),
        ],
        "projection": [
            *(projection(rows, 5_000, 50, 50) for rows in (100, 100_000)),
            projection(20_000, 100_000, 50, 256),
        ],
        "one_dense_row": one_dense_row(),
    }
    harness.save("hashing", results)
    for name, cases in results.items():
        print(name, *(cases if isinstance(cases, list) else [cases]), sep="\n  ")
