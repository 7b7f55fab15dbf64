"""Private text search beside plaintext BM25 and exact cosines, on passages and on shops' titles.

Usage: python benchmarks/text.py SHARED PASSAGES [RELEASED] [--tune]

RELEASED is a checkout of an earlier release, whose costs are then measured in the same run.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import bm25s
import harness
import numpy as np
import polars as pl
from Stemmer import Stemmer

from nearveil import Broker, Client, Index
from nearveil.catalog import read_catalog
from nearveil.text import load_encoder

K = 10
QUERIES = 500  # of each kind, on PriceRunner
MODEL_NUMBER = re.compile(r"\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{5,}\b")
NONSENSE = ["asdfgh", "qwertyuiop", "zxcvb nmqw", "lkjhg", "xqzzt vrrpl"]


def passages(folder, part):
    """A case is a catalogue's file and, for each set of queries, each query with its right ids."""
    queries = pl.read_parquet(folder / f"{part}.parquet").select("query", "answer")
    return folder / "passages.parquet", {"Passages": [(q, {id}) for q, id in queries.iter_rows()]}


def pricerunner(folder, parity):
    offers, rng = pl.read_parquet(folder / "pricerunner.parquet"), np.random.default_rng(0)
    offers_of, products = defaultdict(set), defaultdict(set)
    for id, title, name in offers.select("id", "title", "cluster_label").iter_rows():
        products[name].add(id)
        for number in MODEL_NUMBER.findall(title):
            offers_of[number].add(id)
    own = offers.filter(pl.col("cluster_id") % 2 == parity)
    numbers = {number for title in own["title"] for number in MODEL_NUMBER.findall(title)}
    numbers = sorted(number for number in numbers if len(offers_of[number]) <= K)

    def sample(queries, answers):
        return [(query, answers[query]) for query in rng.choice(queries, QUERIES, False).tolist()]

    return folder / "pricerunner.parquet", {
        "Model numbers": sample(numbers, offers_of),
        "Product names": sample(sorted(set(own["cluster_label"])), products),
    }


def abt_buy(folder):
    buy, matches = (pl.read_parquet(folder / f"abt_buy_{x}.parquet") for x in ("buy", "matches"))
    right = defaultdict(set)
    for abt_id, buy_id in matches.iter_rows():
        right[buy_id].add(abt_id)
    queries = [(name, right[id]) for id, name in buy.select("id", "name").iter_rows()]
    return folder / "abt_buy_abt.parquet", {"Abt-Buy": queries}


def in_plaintext(source, queries):
    """The ids that each plaintext peer finds. They read the texts that a build reads."""
    catalogue = read_catalog(source)
    ids, texts = catalogue.records["id"].to_numpy(), catalogue.texts

    def bm25(texts):
        options = {"stopwords": "en", "stemmer": Stemmer("english"), "show_progress": False}
        model = bm25s.BM25()
        model.index(bm25s.tokenize(texts, **options), show_progress=False)
        return model.retrieve(bm25s.tokenize(queries, **options), k=K, show_progress=False)[0]

    encoder = load_encoder()
    cosines = encoder.encode(queries) @ encoder.encode(texts).T
    best = np.argpartition(cosines, -K)[:, -K:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(cosines, best, 1)), 1)
    rows = {"bm25s": bm25(texts), "Exact cosine": best}
    if not str(ids[0]).isdigit():  # our words cover ids, and these ids are names
        rows["bm25s, with ids"] = bm25(
            [f"{id} {text}" for id, text in zip(ids, texts, strict=True)]
        )
    return {name: ids[found].tolist() for name, found in rows.items()}


def encrypted(source, queries, checkout):
    """Build, serve and search in a process that runs the code of this checkout."""
    done = subprocess.run(
        [sys.executable, "-c", "import text; text.search_here()"],
        input=json.dumps([str(source.resolve()), queries]),
        env=os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")},
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def search_here():
    source, queries = json.load(sys.stdin)
    with harness.scratch_folder() as folder:
        built = harness.build(source, index := folder / "index.nv")
        found, costs = harness.search(index, queries, K)
        client, some = Client(Broker(Index.open(index))), queries[:: len(queries) // 20]
        real, nonsense = ([client.search(q, 1)[0].score for q in qs] for qs in (some, NONSENSE))
    scores = {"median_score": np.median(real), "best_nonsense_score": max(nonsense)}
    json.dump([found, built | costs | scores], sys.stdout)


def quality(found, asked):
    ranks = np.array(
        [
            next((rank for rank, id in enumerate(ids, 1) if id in right), np.inf)
            for ids, (_, right) in zip(found, asked, strict=True)
        ]
    )
    return {"mrr": np.mean(1 / ranks), "first": np.mean(ranks == 1), "top_ten": np.mean(ranks <= K)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("passages", type=Path)
    parser.add_argument("released", type=Path, nargs="?")
    parser.add_argument("--tune", action="store_true", help="ask the queries kept for tuning")
    given = parser.parse_args()
    shops, here = given.shared / "data/catalogs", Path(__file__).parents[1]
    cases = [
        passages(given.passages, "tune" if given.tune else "test"),
        pricerunner(shops, parity=0 if given.tune else 1),
        abt_buy(shops),
    ]
    results = {"quality": defaultdict(dict), "costs": defaultdict(dict)}
    for source, sets in cases:
        queries = [query for asked in sets.values() for query, _ in asked]
        found = in_plaintext(source, queries)
        costs = results["costs"][source.stem]
        found["nearveil"], costs["nearveil"] = encrypted(source, queries, here)
        if given.released and "Passages" in sets:  # every query costs the same, so a few will do
            costs["released"] = encrypted(source, queries[::5], given.released)[1]
        print(source.stem, costs, flush=True)
        start = 0
        for title, asked in sets.items():
            for name, ids in found.items():
                own = results["quality"][title][name] = quality(ids[start:][: len(asked)], asked)
                print("|", title, "|", name, *(f"| {x:.3f}" for x in own.values()), "|", flush=True)
            start += len(asked)
    if not given.tune:
        harness.save("text", results)


if __name__ == "__main__":
    main()
