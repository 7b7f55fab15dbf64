"""Whether ads keep off a subject that the reader has removed, on the demo and on PriceRunner.

python benchmarks/removals.py SHARED
"""

import json
import sys
import tomllib
from pathlib import Path

import harness
import numpy as np
import polars as pl

import nearveil
from nearveil.advertising import AdClient, Page, Profile, make_page
from nearveil.demo.pages import SITE
from nearveil.text import load_encoder

K, CAP, VIEWS = 3, 3, 8
PAGES = 12


def main(shared):
    results = {"demo": measure(*demo()), "pricerunner": measure(*pricerunner(shared))}
    print(json.dumps(results, indent=1))
    harness.save("removals", results)


def demo():
    """The index, and the pages of each category of its ads."""
    pages = {}
    for article in tomllib.loads((SITE / "articles.toml").read_text()).values():
        category = article["section"].lower().replace("kitchen", "cooking")
        if category != "health":
            pages.setdefault(category, []).append(make_page(article["title"], article["summary"]))
    return nearveil.Index.build(SITE.parent / "ads.csv"), pages


def pricerunner(shared):
    offers = pl.read_parquet(shared / "data/catalogs/pricerunner.parquet")
    is_held, encoder, pages = pl.col("cluster_id") % 10 == 0, load_encoder(), {}
    for (category,), held in (
        offers.filter(is_held).sort("category", "id").group_by("category", maintain_order=True)
    ):
        titles = held["title"].sample(PAGES, seed=0).to_list()
        pages[category] = [
            Page(vector, "shopping", title, 0, encoder.fingerprint)
            for vector, title in zip(encoder.encode(titles), titles, strict=True)
        ]
    return nearveil.Index.build(offers.filter(~is_held)), pages


def measure(index, pages):
    """Each category is removed in turn. The control is a reader who never read about it."""
    client, names, results = AdClient(nearveil.Broker(index)), list(pages), {}
    turns = [names[at:] + names[:at] for at in range(len(names))]
    cases = {
        "nothing else read": [(turn[:1], []) for turn in turns],
        "one other subject": [(turn[:1], [other]) for turn in turns for other in turn[1::2]],
        "three removed, nothing else": [(turn[:6:2], []) for turn in turns],
        "three removed, one other": [(turn[:6:2], turn[1:2]) for turn in turns],
    }
    for case, readers in cases.items():
        for arm in "control", "removed":
            counts = np.zeros(3)
            for unwanted, wanted in readers:
                client.profile = reader(pages, unwanted if arm == "removed" else [], wanted)
                ads = [ad for _ in range(VIEWS) for ad in client.ads(K, cap=CAP)]
                shown = [ad.hit.record["category"] for ad in ads]
                counts += len(shown), *(sum(map(shown.count, own)) for own in (unwanted, wanted))
            places = K * VIEWS * len(readers)
            named = zip(("filled", "on_removed", "on_other"), counts.tolist(), strict=True)
            results[f"{case}: {arm}"] = {"places": places, **dict(named)}
    return results


def reader(pages, unwanted, wanted):
    profile = Profile()
    for category in unwanted:
        for page in pages[category]:
            profile.read(page)
    for interest in profile.interests():
        profile.remove(interest.id)
    for category in wanted:
        for page in pages[category]:
            profile.read(page)
    return profile


if __name__ == "__main__":
    main(Path(sys.argv[1]))
