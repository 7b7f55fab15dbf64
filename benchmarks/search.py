"""Private search of smaller catalogues, and plaintext FAISS and a download of the million set.

python benchmarks/search.py MILLION
"""

import subprocess
import sys
import time
from pathlib import Path

import faiss
import harness
import numpy as np


def plaintext_faiss(base, queries):
    """IVF with 8-bit codes, and an exact scan as a device would make of a download; one core."""
    items, probes = base.astype(np.float32), queries.astype(np.float32)
    inverted, flat = faiss.index_factory(128, "IVF2048,SQ8"), faiss.IndexFlatL2(128)
    inverted.train(items[::8].copy())
    inverted.add(items)
    flat.add(items)
    faiss.omp_set_num_threads(1)

    def timed(index, count):
        start = time.process_time()
        found = [index.search(query[None], 10)[1][0] for query in probes[:count]]
        milliseconds = (time.process_time() - start) / count * 1e3
        return {"cpu_ms": milliseconds} | harness.l2_recall(base, queries[:count], found, 10)

    sweep = []
    for inverted.nprobe in (8, 16, 32, 64, 128):
        sweep.append({"nprobe": inverted.nprobe} | timed(inverted, len(probes)))
    return sweep, timed(flat, 50)


def import_seconds(*arguments):
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return np.median(times)


def main(million):
    base, queries = np.load(million / "base.npy"), np.load(million / "queries.npy")
    with harness.scratch_folder() as folder:
        results = {
            "sizes": {
                f"{n:,} SIFT": harness.vector_case(folder, base[:n], queries)
                for n in (1000, 100_000)
            }
        }
        results["sizes"]["Fashion 384"] = harness.vector_case(folder, *harness.fashion(384))
    results["faiss"], results["download"] = plaintext_faiss(base, queries)
    results["help_s"] = import_seconds("-m", "nearveil", "--help")
    results["client_import_s"] = import_seconds(
        "-c", "import nearveil; nearveil.Client('http://localhost')"
    )
    harness.save("search", results)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
