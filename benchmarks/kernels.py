"""The scan and the fold on one core, beside a plain read of the same memory, for each x86 target.

python benchmarks/kernels.py INDEX
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import harness
import numba
import numpy as np

from nearveil import Index
from nearveil.lattice import kernel
from nearveil.lattice.matrix import FOLD_COLUMNS

TARGETS = [
    {},
    {
        "NUMBA_CPU_NAME": "skylake-avx512",
        "NUMBA_CPU_FEATURES": "+avx2,+avx512f,+avx512bw,+avx512vl",
    },
    {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+avxvnni"},
    {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2"},
    {"NUMBA_CPU_NAME": "generic"},
]


@numba.njit
def add_up(words):
    total = 0
    for place in range(len(words)):
        total += words[place]
    return total


def rates(path):
    """Gigabytes a second. The jobs take turns, so each finds the cache holding another's bytes."""
    matrix = Index.open(path).matrices["rank"]
    product, memory = matrix.product, matrix.entries.view(np.int64)
    words = np.random.default_rng(0).integers(
        2**32, size=(1, product.columns + FOLD_COLUMNS), dtype=np.uint32
    )
    folded, fold_bytes = matrix.tiles[:, 2] == product.columns, product.rows * FOLD_COLUMNS

    def multiply(tiles):
        return lambda: kernel.multiply(matrix.entries, tiles, words, 24, product.rows)

    jobs = {
        "sum": (lambda: add_up(memory), memory.nbytes),
        "max": (memory.max, memory.nbytes),
        "scan": (multiply(matrix.tiles[~folded]), memory.nbytes - fold_bytes),
        "fold": (multiply(matrix.tiles[folded]), fold_bytes),
    }
    samples = {name: [] for name in jobs}
    for _ in range(60):
        for name, (job, size) in jobs.items():
            start = time.perf_counter()
            job()
            samples[name].append(size / (time.perf_counter() - start) / 1e9)
    median = {name: np.median(values) for name, values in samples.items()}
    return {
        "read": max(median["sum"], median["max"]),
        "scan": median["scan"],
        "fold": median["fold"],
    }


if __name__ == "__main__":
    if "--one" in sys.argv:
        print(json.dumps({kernel.TARGET.name: rates(sys.argv[1])}))
        sys.exit()
    results = {}
    for settings in TARGETS:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | settings | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, __file__, sys.argv[1], "--one"]
            results |= json.loads(subprocess.check_output(command, env=environment))
    harness.save("kernels", {"gigabytes_per_second": results})
