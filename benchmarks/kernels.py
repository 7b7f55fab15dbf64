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
from nearveil.lattice.ring import N

BATCH, LARGEST_BATCH = 8, 32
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


def rates(tiles, entries, rows, columns, bits):
    """Gigabytes a second. The jobs take turns, so each finds the cache holding another's bytes."""
    rng = np.random.default_rng(0)
    words = rng.integers(2**32, size=(LARGEST_BATCH, columns), dtype=np.uint32)
    keys = rng.integers(2**64, size=(LARGEST_BATCH, N), dtype=np.uint64)
    memory, total = [data.view(np.int64) for data in entries], sum(map(len, entries))
    scan = [n for n, own in enumerate(tiles) if own.first_column >= 0]
    fold = [n for n, own in enumerate(tiles) if own.first_column < 0]

    def job(numbers, count):
        """A whole call of a bank, and the bytes that it multiplies for all its vectors."""
        bank = Bank([tiles[n] for n in numbers], [entries[n] for n in numbers], rows)
        size = sum(len(entries[n]) for n in numbers) * count
        return lambda: bank(words[:count], keys[:count], bits), size

    jobs = {
        "sum": (lambda: [*map(add_up, memory)], total),
        "max": (lambda: [*map(np.max, memory)], total),
        "scan": job(scan, 1),
        "fold": job(fold, 1),
        "both": job(scan + fold, 1),
        "batched_scan": job(scan, BATCH),
        "batched_fold": job(fold, BATCH),
        "batched_both": job(scan + fold, BATCH),
        "largest_batch_both": job(scan + fold, LARGEST_BATCH),
    }
    samples = {name: [] for name in jobs}
    for _ in range(11):
        for name, (job, size) in jobs.items():
            start = time.thread_time()
            job()
            samples[name].append(size / (time.thread_time() - start) / 1e9)
    median = {name: np.median(values) for name, values in samples.items()}
    return {"read": max(median.pop("sum"), median.pop("max")), **median}


def rates_of_index(path):
    matrix = Index.open(path).matrices["rank"]
    pieces, product = matrix.pieces(), matrix.product
    tiles, entries = [own.tiles for own in pieces], [own.entries.read() for own in pieces]
    return rates(tiles, entries, product.rows, product.columns, product.query_bits)


if __name__ == "__main__":
    if "--one" in sys.argv:
        print(json.dumps({kernel.TARGET.name: rates_of_index(sys.argv[1])}))
        sys.exit()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # so a bank calls no helper
    results = {}
    for settings in TARGETS:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | settings | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, __file__, sys.argv[1], "--one"]
            results |= json.loads(subprocess.check_output(command, env=environment))
    for name, own in results.items():
        lone, batched = (own[job] / own["read"] for job in ("both", "batched_both"))
        print(f"{name}: scan and fold at {lone:.0%} of the read rate, and {batched:.0%} batched")
    harness.save("kernels", {"gigabytes_per_second": results})
