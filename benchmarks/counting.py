"""Budgets and pacing in a simulation, and how fast the ledger takes in reports.

python benchmarks/counting.py [pacing] [intake]
"""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
import numpy as np
import psutil
import urllib3
from counting_days import CAMPAIGNS, simulate
from harness import NEARVEIL, RESULTS, save, scratch_folder

from nearveil import Index
from nearveil.ads.reporting import NOTICE_PATH, Event, Kind, Notice
from nearveil.counting.ledger.store import Store
from nearveil.counting.sealing import seal
from nearveil.counting.wire import BATCHES_PATH, Batch
from nearveil.reports.pictures import ACCENT, picture

VIEWS, DAYS = 100_000, 2
CASES = {
    "paced": {"batch": 500},
    "control": {"batch": 500, "paced": False},
    "paced, day ends at night": {"batch": 500, "peak_hour": 8},
}
ADS, REPORTS, OLD_NONCES = 35_000, 50_000, 2_000_000


def pacing(folder):
    results = {}
    for case, settings in CASES.items():
        run = simulate(views=VIEWS, days=DAYS, **settings)
        results[case] = {name: outcome(run, name) for name in CAMPAIGNS if run.budgets[name]}
        for name, own in results[case].items():
            print(case, name, {k: v for k, v in own.items() if k != "by_hour"}, flush=True)
    plot(results)
    return results


def outcome(run, name):
    """Shares of the budget: of each day's, or of the total."""
    budget, lines = run.budgets[name], [run.lines[name, day] for day in range(DAYS)]
    assert sum(line.spend + line.unbilled for line in lines) == sum(run.cost[name].values())
    spends = [line.spend for line in lines]
    periods = [sum(spends)] if "budget" in CAMPAIGNS[name][3] else spends
    assert max(periods) <= budget
    whole = budget * len(periods)
    return {
        "billed": [float(spend / budget) for spend in periods],
        "unbilled": float(sum(line.unbilled for line in lines) / whole),
        "by_hour": [float(run.cost[name][hour] * DAYS / whole) for hour in range(24 * DAYS)],
    }


def plot(results):
    with picture(RESULTS.parent / "counting.png", 10, 5.5) as figure:
        grid = figure.subplots(2, 2, sharex=True, sharey=True)
        names = "tight cpm", "tight cpc", "roomy cpm", "total cpm"
        for axes, name in zip(grid.flat, names, strict=True):
            for case, colour, legend in (
                ("control", "#d55e00", "no pacing"),
                ("paced", ACCENT, "paced"),
            ):
                shares = np.multiply(results[case][name]["by_hour"], 100)
                axes.stairs(shares, color=colour, label=legend, linewidth=1.5)
            axes.set_title(name)
            axes.set_xticks(range(0, 24 * DAYS + 1, 6))
        grid[0, 1].legend(frameon=False)
        figure.supxlabel("Hours since the first midnight. Traffic peaks at 15:00", fontsize=10)
        figure.supylabel("Cost in the hour, % of a day's budget", fontsize=10)


def intake(folder):
    vectors, rng = np.random.default_rng(0).normal(size=(ADS, 16)), random.Random(0)
    index = Index.build(
        [
            {
                "id": f"sku-{number}",
                "title": f"A product whose title is of the usual length, number {number}",
                "campaign": f"campaign {number % 500}",
                "cpm": f"{rng.uniform(1, 9):.2f}",
                "daily_budget": "1000",
                "vector": vector.tolist(),
            }
            for number, vector in enumerate(vectors)
        ]
    )
    index.save(folder / "ads.nv")
    file = "--ledger", folder / "ledger.db"
    token = subprocess.check_output(
        [*NEARVEIL, "ledger", "add-publisher", "news", *file], text=True
    )
    results = {}
    with server("ledger", "serve", folder / "ads.nv", *file):
        pass
    results["bytes_per_deal"] = (size := file[1].stat().st_size) / ADS
    with Store(file[1]) as store, store.writing() as db:
        old = ([os.urandom(16), time.time() // 86_400] for _ in range(OLD_NONCES))
        db.executemany("INSERT INTO nonces VALUES (?, ?)", old)
    results["bytes_per_nonce"] = (file[1].stat().st_size - size) / OLD_NONCES
    with server("ledger", "serve", folder / "ads.nv", *file) as (url, process):
        pool = urllib3.PoolManager(headers={"Authorization": f"Bearer {token.strip()}"})
        key = msgspec.json.decode(pool.request("GET", url + NOTICE_PATH).data, type=Notice).key

        def reports(count):
            ads = (f"sku-{rng.randrange(ADS)}" for _ in range(count))
            return [seal(key, Event.new(index.version, ad, Kind.IMPRESSION)) for ad in ads]

        for size in 50, 500:
            day = datetime.now(UTC).date().isoformat()
            batches = (Batch(os.urandom(16), day, reports(size)) for _ in range(REPORTS // size))
            bodies = [*map(msgspec.msgpack.encode, batches)]
            results[f"ledger, batches of {size:,}"] = rate(
                pool, url + BATCHES_PATH, bodies, process
            )
    counted = subprocess.check_output([*NEARVEIL, "ledger", "publishers", "--json", *file])
    assert json.loads(counted)["counted"] == 2 * REPORTS
    print(results, flush=True)
    return results


def rate(pool, url, bodies, process):
    start, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    for body in bodies:
        assert pool.request("POST", url, body=body).status == 200
    return {
        "per_second": REPORTS / (time.perf_counter() - start),
        "per_cpu_second": REPORTS / (sum(process.cpu_times()[:2]) - cpu),
    }


@contextmanager
def server(*arguments):
    command = ["taskset", "-c", "0", *NEARVEIL, *arguments, "--port", "0"]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        yield process.stderr.readline().split()[-1], process
    finally:
        process.terminate()
        process.wait()


if __name__ == "__main__":
    for part in pacing, intake:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with scratch_folder() as folder:
                save(f"counting_{part.__name__}", part(folder))
