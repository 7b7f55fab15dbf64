"""Compare text encoders on labelled catalogues, by exact cosine search.

Usage: python benchmarks/encoders.py CATALOGUE_FOLDER [ENCODER ...]
"""

import argparse
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from nearveil.catalog import read_catalog
from nearveil.text import load_encoder
from nearveil.text.builtin import BuiltinEncoder, EncoderRecipe

MINILM = "Xenova/all-MiniLM-L6-v2"
QUERIES = 2_000
COLUMNS = ["Abt-Buy", "Abt-Buy, long", "Same product", "Product name", "Category", "Typed query"]


def load_texts(folder):
    """The sets of texts to encode, and the right answers."""
    abt, buy, matches, offers, wands = (
        pl.read_parquet(folder / f"{name}.parquet")
        for name in (
            *("abt_buy_abt", "abt_buy_buy", "abt_buy_matches"),
            *("pricerunner", "wands_queries"),
        )
    )
    # The default's settings were chosen on the even clusters.
    offers = offers.filter(pl.col("cluster_id") % 2 == 1)
    shared = np.flatnonzero(offers["cluster_id"].is_duplicated())
    asked = np.random.default_rng(0).choice(shared, QUERIES, replace=False)
    wands = wands.drop_nulls()
    classes = wands["query_class"].unique().sort()
    texts = {
        "abt": abt["name"].to_list(),
        "abt long": read_catalog(abt).texts,
        "buy": buy["name"].to_list(),
        "offers": offers["title"].to_list(),
        "names": offers["cluster_label"].gather(asked).to_list(),
        "queries": wands["query"].to_list(),
        "classes": classes.to_list(),
    }
    pairs = set(matches.iter_rows())
    labels = {
        "matches": np.array([[(a, b) in pairs for a in abt["id"]] for b in buy["id"]]),
        "asked": asked,
        "product": offers["cluster_id"].to_numpy(),
        "category": offers["category_id"].to_numpy(),
        "class": classes.search_sorted(wands["query_class"]).to_numpy(),
    }
    return texts, labels


def accuracies(vectors, labels):
    def scores(queries, items):
        products = queries @ vectors[items].T
        return products if isinstance(products, np.ndarray) else products.toarray()

    def matched(items):
        best = scores(vectors["buy"], items).argmax(axis=1)
        return labels["matches"][np.arange(len(best)), best].mean()

    asked, product, category = labels["asked"], labels["product"], labels["category"]
    others = scores(vectors["offers"][asked], "offers")
    others[np.arange(len(asked)), asked] = -np.inf
    ten = np.argpartition(-others, 10, axis=1)[:, :10]
    return [
        matched("abt"),
        matched("abt long"),
        np.mean(product[others.argmax(axis=1)] == product[asked]),
        np.mean(product[scores(vectors["names"], "offers").argmax(axis=1)] == product[asked]),
        np.mean(category[ten] == category[asked, None]),
        np.mean(scores(vectors["queries"], "classes").argmax(axis=1) == labels["class"]),
    ]


def contenders(texts):
    """By name, functions that give the vectors of every set of texts, and the titles a second."""

    def run(encoder):
        start = time.perf_counter()
        offers = encoder.encode(texts["offers"])
        rate = len(offers) / (time.perf_counter() - start)
        rest = {key: encoder.encode(value) for key, value in texts.items() if key != "offers"}
        return {"offers": offers, **rest}, rate

    def tfidf(**options):
        catalogues = texts["abt long"] + texts["offers"] + texts["classes"]
        model = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options).fit(catalogues)
        return {key: model.transform(value) for key, value in texts.items()}, None

    @cache
    def named(model):
        return run(load_encoder(model))

    def minilm_with_spelling():
        (meaning, rate), (spelling, _) = named(MINILM), recipe(0, 128)
        return {key: np.hstack([meaning[key], spelling[key]]) for key in texts}, rate

    def recipe(meaning, spelling):
        return run(BuiltinEncoder("trial", EncoderRecipe(meaning, spelling)))

    return named, {
        "hybrid": lambda: named("hybrid"),
        "hybrid 64+64": lambda: recipe(64, 64),
        "hybrid 256+128": lambda: recipe(256, 128),
        "wordllama": lambda: named("wordllama"),
        "spelling alone": lambda: recipe(0, 256),
        "MiniLM": lambda: named(MINILM),
        "MiniLM and spelling": minilm_with_spelling,
        "TF-IDF words": tfidf,
        "TF-IDF n-grams": lambda: tfidf(analyzer="char_wb", ngram_range=(3, 5)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("encoders", nargs="*", help="rows of the table, model names or folders")
    arguments = parser.parse_args()
    texts, labels = load_texts(arguments.folder)
    named, known = contenders(texts)
    print("| Encoder | Dimensions |", " | ".join(COLUMNS), "| Titles/s |")
    print("| --- " * (len(COLUMNS) + 3) + "|")
    for name in arguments.encoders or known:
        vectors, rate = known[name]() if name in known else named(name)
        cells = [name, f"{vectors['abt'].shape[1]:,}"]
        cells += [f"{100 * share:.1f}" for share in accuracies(vectors, labels)]
        print("|", " | ".join(cells), f"| {round(rate, -2):,.0f} |" if rate else "| |", flush=True)


if __name__ == "__main__":
    main()
