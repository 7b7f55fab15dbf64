"""Ten million SIFT descriptors, from the million set's photographs under many distortions.

python benchmarks/scale.py make SHARED PHOTOS FILE.npy
python benchmarks/scale.py run FILE.npy MILLION
"""

import runpy
import sys
from pathlib import Path

import harness
import numpy as np

ITEMS = 10_000_000


def make(shared, photos, out):
    """PHOTOS is the folder into which the million set's Debian packages were unpacked."""
    import cv2

    cv2.setNumThreads(1)
    million = runpy.run_path(shared / "data/vectors/make_million.py")
    sift, rng = cv2.SIFT_create(contrastThreshold=million["CONTRAST"]), np.random.default_rng(0)
    parts, count = [], 0
    while count < ITEMS:
        for name in million["BASE_PHOTOS"]:
            image = cv2.imread(photos / "usr/share" / name, cv2.IMREAD_GRAYSCALE)
            across, down = rng.uniform(0.45, 1, 2)
            image = cv2.resize(image, None, fx=across, fy=down, interpolation=cv2.INTER_AREA)
            image = image[:, ::-1].copy() if rng.random() < 0.5 else image
            image = 255 - image if rng.random() < 0.5 else image
            if (rows := sift.detectAndCompute(image, None)[1]) is not None:
                parts.append(rows.astype(np.uint8))
                count += len(rows)
        print(f"{count:,}", flush=True)
    np.save(out, rng.permutation(np.concatenate(parts))[:ITEMS])


def run(source, million):
    base, queries = np.load(source, mmap_mode="r"), np.load(million / "queries.npy")[:200]
    with harness.scratch_folder() as folder:
        built = harness.build(source, folder / "index.nv", "--metric", "l2")
        found, costs = harness.search(folder / "index.nv", queries, 10)
        costs["one_core"] = harness.search(folder / "index.nv", queries, 10, one_core=True)[1]
    harness.save("scale", built | costs | harness.l2_recall(base, queries, found, 10))


if __name__ == "__main__":
    {"make": make, "run": run}[sys.argv[1]](*map(Path, sys.argv[2:]))
