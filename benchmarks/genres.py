"""Measures the built-in genres against two public tables, and the speed of building profiles.

python benchmarks/genres.py BROWSING_FOLDER
"""

import sys
import time
import zlib
from pathlib import Path

import harness
import numpy as np
import polars as pl

from nearveil.visits.genres import DEFAULT_GENRES, OTHER, Genres, site_of
from nearveil.visits.genres.hosts import split_host
from nearveil.visits.genres.known import KnownSites
from nearveil.visits.profiles import build_profiles

# The genres that count as right for each of a table's categories.
UT1 = {
    "mail": ["webmail"],
    "infrastructure": ["ads", "shortener", "update"],
    "social": ["blog", "social", "chat", "forums"],
    "news": ["press"],
    "entertainment": ["media", "manga", "celebrity"],
    "games": ["games"],
    "gambling": ["gambling"],
    "sports": ["sports"],
    "shopping": ["shopping"],
    "finance debt": ["finance"],
    "technology": ["download", "filehosting", "hosting"],
    "education": ["education", "translation"],
    "work": ["jobs"],
    "food": ["cooking"],
    "sexuality": ["dating"],
}
TOPICS = {
    "entertainment": ["Arts & Entertainment"],
    "work education": ["Jobs & Education"],
    "shopping": ["Shopping"],
    "news politics": ["News"],
    "technology search mail login infrastructure": ["Internet & Telecom"],
    "games gambling": ["Games"],
    "finance debt": ["Finance"],
    "technology": ["Computers & Electronics"],
    "work": ["Business & Industrial"],
    "sports": ["Sports"],
    "social sexuality": ["Online Communities"],
    "government": ["Law & Government"],
    "entertainment education": ["Books & Literature"],
    "travel": ["Travel & Transportation"],
    "shopping sports health": ["Beauty & Fitness"],
    "food": ["Food & Drink"],
    "vehicles": ["Autos & Vehicles"],
    "home": ["Home & Garden", "Real Estate", "Pets & Animals", "Hobbies & Leisure"],
    "home education": ["People & Society"],
}


def labelled(folder):
    """Each table's hosts, with the genres that count as right, and the tuning fifth marked."""
    known = KnownSites()
    ut1 = pl.read_parquet(folder / "ut1_domains.parquet").rename({"domain": "host"})
    topics = pl.read_parquet(folder / "topics_domains.parquet")
    topics = topics.select("category", host=pl.col("key").str.replace_all(" ", "."))
    for name, table, meanings in ("ut1", ut1, UT1), ("topics", topics, TOPICS):
        right = {label: genres.split() for genres, labels in meanings.items() for label in labels}
        hosts = table["host"].to_list()
        yield (
            name,
            table.with_columns(
                right=pl.col("category").replace_strict(right),
                listed=pl.Series([known.lists(split_host(host)) for host in hosts]),
                tuning=pl.Series([zlib.crc32(site_of(host).encode()) % 5 == 0 for host in hosts]),
            ),
        )


def accuracy(table):
    table = table.with_columns(genre=Genres().of(table.select("host")).cast(pl.String))
    table = table.with_columns(hit=pl.col("right").list.contains(pl.col("genre")))
    constant = {genre: table["right"].list.contains(genre).mean() for genre in DEFAULT_GENRES}
    commonest = max(constant, key=constant.get)
    told = table.filter(pl.col("genre") != OTHER)
    return {
        "hosts": len(table),
        "accuracy": table["hit"].mean(),
        "given_a_genre": len(told) / len(table),
        "accuracy_when_given": told["hit"].mean(),
        "commonest_genre": commonest,
        "commonest_accuracy": constant[commonest],
        "accuracy_by_category": dict(
            table.group_by("category").agg(pl.col("hit").mean()).sort("category").rows()
        ),
    }


def coverage(log):
    genres = Genres().of(log)
    shares = genres.value_counts(sort=True, normalize=True)
    return {
        "visits": len(log),
        "visits_given_a_genre": (genres != OTHER).mean(),
        "hosts_given_a_genre": log["host"].filter(genres != OTHER).n_unique()
        / log["host"].n_unique(),
        "share_by_genre": dict(shares.rows()),
    }


def speed(log, rows, users):
    """Random users visit the proxy log's hosts, in time order over four weeks."""
    rng, batch_rows, making = np.random.default_rng(0), 500_000, []
    names = pl.Series([f"u{number}" for number in range(users)])

    def batches():
        for first in range(0, rows, batch_rows):
            start = time.perf_counter()
            moments = 1_700_000_000_000 + (first + np.arange(batch_rows)) * 2_419_200_000 // rows
            batch = pl.DataFrame(
                {
                    "user": names.gather(rng.integers(users, size=batch_rows)),
                    "time": pl.Series(moments).cast(pl.Datetime("ms", "Europe/Paris")),
                    "host": log["host"].gather(rng.integers(len(log), size=batch_rows)),
                }
            ).with_columns(path=pl.lit("/articles/today.html"))
            making.append(time.perf_counter() - start)
            yield batch

    start = time.perf_counter()
    profiles = build_profiles(batches())
    return {
        "visits": int(profiles.visits.sum()),
        "users": len(profiles.users),
        "seconds": time.perf_counter() - start - sum(making),
        "filled_cells": profiles.counts.nnz,
        "peak_bytes": harness.peak_memory(),
    }


def main(folder):
    proxy = pl.read_parquet(folder / "proxy.parquet")
    # Speed goes first and from small to large, since the peak of memory is the process's.
    results = {"speed": [speed(proxy, 10**7, 1_000), speed(proxy, 10**8, 100_000)]}
    for name, table in labelled(folder):
        held_out = table.filter(~pl.col("tuning"))
        results[name] = {
            "unlisted": accuracy(held_out.filter(~pl.col("listed"))),
            "listed": accuracy(held_out.filter("listed")),
        }
        if name == "ut1":  # Many names in its largest category have nothing to do with jobs.
            rest = held_out.filter(~pl.col("listed"), pl.col("category") != "jobs")
            results[name]["unlisted_without_jobs"] = accuracy(rest)
    results["proxy"] = coverage(proxy)
    harness.save("genres", results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
