"""This code beside an earlier release and tuned TenSEAL, in turns, on what users bring.

python benchmarks/versus.py SHARED MILLION PASSAGES RELEASED/src [CASE...]
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import harness
import numpy as np
import polars as pl
from slow_link import slow_link

import nearveil

K, ROUNDS, QUERIES_A_ROUND, CLIENTS = 10, 4, 100, 16
LINK_QUERIES = 5


def million(**goals):
    """Each release is asked for the least recall with which it reaches the case's figure."""

    def prepare(folder, data):
        base, queries = (np.load(data["million"] / f"{name}.npy") for name in ("base", "queries"))
        options = {name: ("--metric", "l2", "--recall", goal) for name, goal in goals.items()}
        return data["million"] / "base.npy", options, queries.tolist(), base

    return prepare


def passages(folder, data):
    """Its quality is in `text.py`."""
    queries = pl.read_parquet(data["passages"] / "test.parquet")["query"].to_list()
    return data["passages"] / "passages.parquet", {}, queries, None


def wide(folder, data):
    """Fashion-MNIST in 768 dimensions, each item with a kilobyte of real prose."""
    base, queries = harness.fashion(768)
    prose = " ".join(pl.read_parquet(data["passages"] / "passages.parquet")["text"]) * 2
    notes = [prose[start : start + 1000] for start in range(0, 1000 * len(base), 1000)]
    table = pl.DataFrame({"id": range(len(base)), "embedding": base, "notes": notes})
    table.write_parquet(folder / "wide.parquet")
    options = dict.fromkeys(["released", "current"], ("--metric", "l2"))
    return folder / "wide.parquet", options, queries.tolist(), base


CASES = {
    "defaults": million(released=0.9, current=0.9),
    "higher": million(released=0.94, current=0.935),
    "passages": passages,
    "wide": wide,
}


def searches(url, queries, keep):
    """What one client does. It runs under either release."""
    client, found, walls = nearveil.Client(url), [], []
    with client if keep and hasattr(client, "__enter__") else ExitStack():
        client.search(queries[0], K)
        client.traffic.reset()
        cpu = time.process_time()
        for query in queries:
            start = time.perf_counter()
            found.append([hit.id for hit in client.search(query, K)])
            walls.append(time.perf_counter() - start)
    cpu, size = time.process_time() - cpu, client.traffic.sent + client.traffic.received
    return {"found": found, "walls": walls, "cpu": cpu / len(queries), "bytes": size / len(queries)}


def work():
    url, queries, clients, keep = json.load(sys.stdin)
    with multiprocessing.get_context("fork").Pool(clients) as pool:
        shares = [(url, queries[number::clients], keep) for number in range(clients)]
        json.dump(pool.starmap(searches, shares, 1), sys.stdout)


def ask(url, queries, clients=1, keep=False):
    job = json.dumps([url, queries, clients, keep])
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "work"]
    return json.loads(subprocess.check_output(command, input=job, text=True, env=environment))


@contextmanager
def release(source):
    """Processes that start meanwhile run the code in this folder."""
    before, os.environ["PYTHONPATH"] = os.environ.get("PYTHONPATH", ""), str(source)
    try:
        yield
    finally:
        os.environ["PYTHONPATH"] = before


def broker_ms(broker, queries, clients=1):
    """The broker's CPU a search, and what the clients saw."""
    url, process, _ = broker
    before = sum(process.cpu_times()[:2])
    seen = ask(url, queries, clients)
    return (sum(process.cpu_times()[:2]) - before) / (len(queries) + clients) * 1e3, seen


def compare(folder, sources, source, options, queries, base):
    results, brokers = {name: {} for name in sources}, {}
    with ExitStack() as running:
        for name, code in sources.items():
            with release(code):
                index = folder / f"{name}.nv"
                results[name] |= harness.build(source, index, *options.get(name, ()))
                brokers[name] = [
                    running.enter_context(harness.broker(index, one_core)) for one_core in (0, 1)
                ]
        samples = {name: [] for name in sources}
        for start in range(0, ROUNDS * QUERIES_A_ROUND, QUERIES_A_ROUND):
            own = queries[start : start + QUERIES_A_ROUND]
            for name, code in sources.items():
                with release(code):
                    (alone, [seen]), (pinned, _) = (broker_ms(one, own) for one in brokers[name])
                    loaded, _ = broker_ms(brokers[name][0], own * 2, CLIENTS)
                samples[name].append(seen | {"alone": alone, "pinned": pinned, "loaded": loaded})
        for name, code in sources.items():
            results[name] |= summary(samples[name], base, queries)
            results[name]["broker_peak_bytes"] = harness.peak_memory(brokers[name][0][1].pid)
            with release(code), slow_link(brokers[name][0][0]) as url:
                for label, keep in ("link_ms", False), ("link_kept_ms", True):
                    (seen,) = ask(url, queries[:LINK_QUERIES], keep=keep)
                    results[name][label] = np.median(seen["walls"]) * 1e3
    return results


def summary(samples, base, queries):
    medians = {
        f"broker_{name}_ms": np.median([one[name] for one in samples])
        for name in ("alone", "pinned", "loaded")
    }
    found = [ids for one in samples for ids in one["found"]]
    asked = np.array(queries[: len(found)])
    return medians | {
        "bytes": samples[0]["bytes"],
        "client_cpu_ms": np.median([one["cpu"] for one in samples]) * 1e3,
        "median_ms": np.median([one["walls"] for one in samples]) * 1e3,
        **({} if base is None else harness.l2_recall(base, asked, found, K)),
    }


def main(shared, million_folder, passages_folder, released, *names):
    data = {"million": Path(million_folder), "passages": Path(passages_folder)}
    sources = {"released": Path(released), "current": Path(nearveil.__file__).parents[1]}
    results = harness.load("versus")
    for name in names or CASES:
        peer = {"tenseal": harness.tenseal(Path(shared))} if name in ("defaults", "higher") else {}
        with harness.scratch_folder() as folder:
            results[name] = compare(folder, sources, *CASES[name](folder, data)) | peer
        print(name, json.dumps(results[name]), flush=True)
    harness.save("versus", results)


if __name__ == "__main__":
    work() if sys.argv[1] == "work" else main(*sys.argv[1:])
