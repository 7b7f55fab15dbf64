"""Ads on PriceRunner's offers, k = 3: how well they follow a history, filtered recall, and bytes.

python benchmarks/ads.py SHARED
"""

import json
import sys
import time
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path

import harness
import numpy as np
import polars as pl
from click.testing import CliRunner

import nearveil
from nearveil.advertising import AdClient, Page, Profile, read_history
from nearveil.cli import main as command
from nearveil.text import load_encoder

K = 3
EVERYDAY = pl.read_csv(Path(__file__).with_name("everyday_pages.csv"))
MIXES = [(15, 15, 30), (100, 100, 200), (30, 6, 40), (5, 5, 60)]
"""Pages in the first category, pages in the second, and everyday visits."""
QUERIES = 300
LONG_HISTORY = 100_000


def main(shared):
    offers = pl.read_parquet(shared / "data/catalogs/pricerunner.parquet")
    rng = np.random.default_rng(0)
    offers = offers.with_columns(tenth=rng.integers(10, size=len(offers)))
    # Whole products are held out, so that no other shop's offer of one gives its title away.
    is_held = pl.col("cluster_id") % 10 == 0
    held, rest = offers.filter(is_held), offers.filter(~is_held)
    with harness.scratch_folder() as folder:
        results = {"held_out": len(held), "built": build(folder, rest)}
        results["histories"] = [follow(folder, held, mix, rng) for mix in MIXES]
        results["recall"] = filtered_recall(folder, rest, held, rng)
        results["whole"] = build(folder, offers) | request_cost(folder, held, rng)
    results["long_history"] = read_long_history(offers, rng)
    print(json.dumps(results, indent=1))
    harness.save("ads", results)


def build(folder, offers):
    offers.write_parquet(folder / "offers.parquet")
    filters = "--filter", "category", "--filter", "tenth"
    return harness.build(folder / "offers.parquet", folder / "ads.nv", *filters)


def history_of(titles, everyday, rng, days=30):
    """Product pages at five shops and everyday visits, at random times."""
    urls = [f"https://shop{rng.integers(5)}.example/p/{n}" for n in range(len(titles))]
    shopping = pl.DataFrame({"url": urls, "title": titles})
    visits = pl.concat([shopping, EVERYDAY[rng.integers(len(EVERYDAY), size=everyday)]])
    times = [datetime(2024, 3, 1) + timedelta(days=days * x) for x in rng.random(len(visits))]
    return visits.with_columns(time=pl.Series(times))


def titles_of(offers, count, rng):
    return offers["title"].gather(rng.choice(len(offers), count, replace=False)).to_list()


def follow(folder, held, mix, rng):
    """Run `nearveil ads` on a history for each pair of categories."""
    *counts, everyday = mix
    shares, missed = [], []
    for pair in combinations(held["category"].unique().sort(), 2):
        titles = [
            title
            for category, count in zip(rng.permutation(pair).tolist(), counts, strict=True)
            for title in titles_of(held.filter(category=category), count, rng)
        ]
        history_of(titles, everyday, rng).write_csv(folder / "history.csv")
        line = ["ads", str(folder / "ads.nv"), "--history", str(folder / "history.csv"), "--json"]
        hits = json.loads(CliRunner().invoke(command, line, catch_exceptions=False).stdout)["hits"]
        shown = [hit["category"] for hit in hits]
        shares.append(sum(category in pair for category in shown) / K)
        if not set(pair) <= set(shown):
            missed.append(pair)
    both = 1 - len(missed) / len(shares)
    return {"mix": mix, "in_category": np.mean(shares), "both": both, "missed": missed}


def filtered_recall(folder, offers, held, rng):
    """Against exact search among the offers that pass. Ties count as found."""
    encoder, broker = load_encoder(), nearveil.Broker(nearveil.Index.open(folder / "ads.nv"))
    vectors, client = encoder.encode(offers["title"].to_list()), AdClient(broker)
    rows = {key: row for row, key in enumerate(offers["id"])}
    queries = held[rng.choice(len(held), QUERIES, replace=False)]
    conditions = {
        "none": lambda query: {},
        "random tenth": lambda query: {"tenth": int(rng.integers(10))},
        "own category": lambda query: {"category": query["category"]},
        "another category": lambda query: {
            "category": rng.choice(sorted(set(offers["category"]) - {query["category"]})).item()
        },
    }
    results = {}
    for name, where_for in conditions.items():
        found, broken = [], 0
        for query in queries.iter_rows(named=True):
            [vector], where = encoder.encode([query["title"]]), where_for(query)
            client.profile = Profile()
            client.profile.read(Page(vector, "shopping", query["title"], 0, encoder.fingerprint))
            chosen = [rows[ad.hit.id] for ad in client.ads(K, where=where)]
            passes = np.ones(len(offers), np.bool_)
            for field, value in where.items():
                passes &= (offers[field] == value).to_numpy()
            scores = vectors @ vector
            found.append(np.sum(scores[chosen] >= np.sort(scores[passes])[-K] - 1e-6) / K)
            broken += int(np.sum(~passes[chosen])) + K - len(chosen)
        results[name] = {"recall": np.mean(found), "broken_or_missing": broken}
    return results


def request_cost(folder, held, rng):
    client = AdClient(nearveil.Broker(nearveil.Index.open(folder / "ads.nv")))
    sizes = {}
    for case in "no history", "history", "rules":
        if case == "history":
            client.read(history_of(titles_of(held, 30, rng), 30, rng), timezone="UTC")
        client.traffic.reset()
        client.ads(K, **({"where": "tenth=3", "cap": 1} if case == "rules" else {}))
        sizes[case] = vars(client.traffic).copy()
    start = time.process_time()
    for _ in range(50):
        client.ads(K)
    return {"traffic": sizes, "client_and_broker_cpu_ms": (time.process_time() - start) / 50 * 1e3}


def read_long_history(offers, rng):
    titles = offers["title"].gather(rng.integers(len(offers), size=LONG_HISTORY // 2)).to_list()
    history, profile = history_of(titles, LONG_HISTORY // 2, rng, days=365), Profile()
    start = time.process_time()
    read_history(profile, history, timezone="UTC")
    read = time.process_time()
    profile.interests()
    return {
        "visits": len(history),
        "read_cpu_s": read - start,
        "interests_cpu_ms": (time.process_time() - read) * 1e3,
        "profile_bytes": len(profile.to_bytes()),
    }


if __name__ == "__main__":
    main(Path(sys.argv[1]))
