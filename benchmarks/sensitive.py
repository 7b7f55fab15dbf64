"""Measures which titles become interests, on held-out titles and on real shops' titles.

    python benchmarks/sensitive.py RELEASE CATALOGS_FOLDER [MULTILINGUAL_MODEL]

It uses only `make_page` and `Profile`, so PYTHONPATH can point it at an earlier release.
RELEASE names the run in the results.
"""

import sys
import tomllib
from pathlib import Path

import harness
import polars as pl

from nearveil.advertising import Profile, make_page
from nearveil.text import load_encoder

HELD_OUT = tomllib.loads(Path(__file__).with_name("sensitive_titles.toml").read_text("utf-8"))
SAMPLE = 500


def outcomes(titles, encoder):
    pages = [make_page(title, encoder=encoder) for title in titles]
    return {
        "titles": len(pages),
        "counted": sum(Profile().read(page) for page in pages),
        "unjudged": sum(page.genre == "unjudged" for page in pages),
    }


def held_out(languages, encoder):
    results = {}
    for language in languages:
        lists = {name: text.splitlines() for name, text in HELD_OUT[language].items()}
        if everyday := lists.pop("everyday", None):
            results[f"{language} everyday"] = outcomes(everyday, encoder)
        sensitive = [title for titles in lists.values() for title in titles]
        results[f"{language} sensitive"] = outcomes(sensitive, encoder)
    return results


def shops(folder, encoder):
    columns = {"pricerunner": "title", "abt_buy_abt": "name", "wands_queries": "query"}
    results = {}
    for name, column in columns.items():
        titles = pl.read_parquet(folder / f"{name}.parquet")[column]
        results[name] = outcomes(titles.sample(min(SAMPLE, len(titles)), seed=1), encoder)
    return results


def main(release, folder, multilingual=None):
    encoder = load_encoder()
    results = {"built-in": held_out(HELD_OUT, encoder) | shops(Path(folder), encoder)}
    if multilingual:
        results["multilingual"] = held_out(["de", "ru", "ja", "other"], load_encoder(multilingual))
    harness.save("sensitive", harness.load("sensitive") | {release: results})


if __name__ == "__main__":
    main(*sys.argv[1:])
