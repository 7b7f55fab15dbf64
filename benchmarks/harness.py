"""Measures an index as users meet it: built by the command, and served over HTTP."""

import gzip
import json
import os
import platform
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
import psutil
import urllib3

import nearveil

NEARVEIL = [sys.executable, "-m", "nearveil"]
FASHION = "/usr/share/datasets/fashion-mnist/{}-images-idx3-ubyte.gz"
RESULTS = Path(__file__).parent / "results"


@contextmanager
def scratch_folder():
    """A folder for indexes, which also takes the client's cache."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEARVEIL_CACHE"] = folder
        yield Path(folder)


def build(source, index, *options):
    start = time.perf_counter()
    command = [*NEARVEIL, "build", source, "--out", index, *map(str, options)]
    process = subprocess.Popen(
        [*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, peak_memory(process.pid))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - start
    report = json.load(process.stdout)
    return {
        **{name: report[name] for name in ("items", "layout", "manifest_bytes")},
        "reported_recall": report["recall"],
        "build_s": seconds,
        "build_peak_bytes": peak,
        "index_bytes": Path(index).stat().st_size,
    }


def search(index, queries, k, one_core=False):
    """Run every query. Return the ids found, and the mean cost of a search."""
    with broker(index, one_core) as (url, process, start_seconds):
        client = nearveil.Client(url)
        client.search(queries[0], k)
        client.traffic.reset()
        found, walls = [], []
        broker_before, client_before = sum(process.cpu_times()[:2]), time.process_time()
        for query in queries:
            start = time.perf_counter()
            found.append([hit.id for hit in client.search(query, k)])
            walls.append(time.perf_counter() - start)
        count, traffic = len(queries), client.traffic
        return found, {
            "k": k,
            "queries": count,
            "client_cpu_ms": (time.process_time() - client_before) / count * 1e3,
            "broker_cpu_ms": (sum(process.cpu_times()[:2]) - broker_before) / count * 1e3,
            "median_ms": np.median(walls) * 1e3,
            "p99_ms": np.quantile(walls, 0.99) * 1e3,
            "bytes": (traffic.sent + traffic.received) / count,
            "round_trips": traffic.round_trips / count,
            "broker_peak_bytes": peak_memory(process.pid),
            "warm_start_s": start_seconds,
        }


def vector_case(folder, base, queries, *options):
    """Build, serve and search vectors by l2, for k = 10."""
    np.save(folder / "base.npy", base)
    built = build(folder / "base.npy", folder / "index.nv", "--metric", "l2", *options)
    found, costs = search(folder / "index.nv", queries, 10)
    result = built | costs | l2_recall(base, queries, found, 10) | {"download_bytes": base.size}
    result["one_core"] = search(folder / "index.nv", queries[:300], 10, one_core=True)[1]
    print(result, flush=True)
    return result


def l2_recall(base, queries, found, k):
    """Recall by exact distances, and how often the nearest item was found. Ties count as found."""
    queries, best = queries.astype(np.float64), np.full((len(queries), k), np.inf)

    def distances(items, asked):
        items = items.astype(np.float64)
        return np.einsum("ij,ij->i", items, items) - 2 * asked @ items.T

    for start in range(0, len(base), 20_000):
        both = np.hstack([best, distances(base[start : start + 20_000], queries)])
        best = np.sort(np.partition(both, k - 1)[:, :k])
    got = [distances(base[ids], query) for ids, query in zip(found, queries, strict=True)]
    pairs = list(zip(got, best + 1e-9 * abs(best), strict=True))
    return {
        "recall": np.mean([np.sum(own <= exact[-1]) / k for own, exact in pairs]),
        "nearest_found": np.mean([own.min() <= exact[0] for own, exact in pairs]),
    }


def fashion(dimensions):
    """Fashion-MNIST's images on their first principal components."""
    base, queries = (
        np.frombuffer(gzip.decompress(Path(FASHION.format(part)).read_bytes()), np.uint8, offset=16)
        .reshape(-1, 784)
        .astype(np.float32)
        for part in ("train", "t10k")
    )
    basis = np.linalg.eigh(np.cov(base.T))[1][:, -dimensions:].astype(np.float32)
    return base @ basis, queries[:1000] @ basis


def tenseal(shared):
    """One TenSEAL search of a million vectors, by the tuned script in the data folder."""
    command = [sys.executable, shared / "studies/tenseal_peer.py", "ckks", "1000000"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def load(name):
    """The results that `save` kept, so that a run of some cases can leave the others."""
    path = RESULTS / f"{name}.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    return {key: value for key, value in kept.items() if key not in ("date", "machine")}


def save(name, results):
    """Keep the raw results, with where and when they were measured."""
    model = next(x for x in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in x)
    machine = {
        "cpu": model.split(": ")[1],
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    RESULTS.mkdir(exist_ok=True)
    text = json.dumps({"date": str(date.today()), "machine": machine, **results})
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
    (RESULTS / f"{name}.json").write_text(json.dumps(rounded, indent=1) + "\n")


@contextmanager
def broker(index, one_core=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, start = f"http://127.0.0.1:{port}", time.perf_counter()
    command = [*["taskset", "-c", "0"] * one_core, *NEARVEIL, "serve", index, "--port", str(port)]
    process = psutil.Popen(command, stderr=subprocess.PIPE)
    try:
        process.stderr.readline()
        urllib3.request("GET", f"{url}/healthz")
        yield url, process, time.perf_counter() - start
    finally:
        process.terminate()
        process.wait()


def peak_memory(pid="self"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)
