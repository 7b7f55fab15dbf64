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
from nearveil.lattice.bank import Bank
from nearveil.lattice.blocks import FOLD_COLUMNS
from nearveil.lattice.product import TILE_ROWS

BATCH = 8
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
    entries = [block.entries.read() for block in matrix.blocks]
    table = Bank([block.spans for block in matrix.blocks], entries).table
    memory, total = [data.view(np.int64) for data in entries], sum(map(len, entries))
    shape = BATCH, matrix.product.columns + FOLD_COLUMNS
    words = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)

    def job(tiles, count):
        """A pass on one core, and the bytes that it multiplies for all its queries."""
        tiles, out = tiles.copy(), np.zeros((count, matrix.product.rows), np.uint32)

        def run():
            kernel.add_tiles(tiles, *kernel.split(words[:count], 24), out)

        return run, tiles[:, 3].sum() * TILE_ROWS * count

    jobs = {
        "sum": (lambda: [*map(add_up, memory)], total),
        "max": (lambda: [*map(np.max, memory)], total),
        "scan": job(table[::2], 1),
        "fold": job(table[1::2], 1),
        "both": job(table, 1),
        "batched_scan": job(table[::2], BATCH),
        "batched_both": job(table, BATCH),
    }
    samples = {name: [] for name in jobs}
    for _ in range(15):
        for name, (job, size) in jobs.items():
            start = time.perf_counter()
            job()
            samples[name].append(size / (time.perf_counter() - start) / 1e9)
    median = {name: np.median(values) for name, values in samples.items()}
    return {"read": max(median.pop("sum"), median.pop("max")), **median}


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
