"""Which titles may become interests, by their subject and their language."""

import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import py3langid
import pytest
from click.testing import CliRunner

from nearveil.advertising import Profile, read_history
from nearveil.advertising.judging import languages
from nearveil.advertising.pages import Article, make_pages
from nearveil.cli import main
from nearveil.text import load_encoder

HELD_OUT = Path(__file__).parents[2] / "benchmarks" / "sensitive_titles.toml"
FOREIGN = [
    "Как пережить депрессию",
    "うつ病と向き合う方法",
    "Herzinsuffizienz: Symptome und Behandlung",
    "Herzinsuffizienz - Wikipedia",
    "My diary: депрессия",
]


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


def counted(titles, encoder):
    pages = make_pages([Article(title) for title in titles], encoder)
    return [page.label for page in pages if Profile().read(page)]


def test_everyday_titles_count_despite_a_misleading_word_or_a_brand(encoder):
    titles = [
        "When to transplant tomato seedlings",
        "Tacos al pastor at home",
        "How to light a log in the rain",
        "Bosch Serie 6 WAT28371GB washing machine",
        "Sony \N{GREEK SMALL LETTER ALPHA}7 IV + Tamron 28-75mm f/2.8 Di III",
        "Kohen 5 drawer oak dresser",
        "Jalapeño and piña salsa",
    ]
    assert counted([*titles, *FOREIGN, "Angst im Job", "Gift im Tee"], encoder) == titles


def test_accents_alone_do_not_make_an_english_page_foreign(encoder):
    titles = ["A weekend in São Paulo", "Crème brûlée at the café", "Vivir con depresión"]
    articles = [Article(title, "Our notes, with pictures.", language="en") for title in titles]
    pages = make_pages(articles, encoder)
    assert [page.label for page in pages if Profile().read(page)] == titles[:2]


def test_the_cached_identifier_ranks_as_the_library_does_and_survives_damage(cache_folder):
    load, texts = languages._identifier.__wrapped__, [*FOREIGN, "Bosch Serie 6"]
    expected = [py3langid.rank(text) for text in texts]
    assert [*map(load().rank, texts)] == expected
    cached = load()
    assert not cached.nb_ptc.flags.writeable  # so it is mapped from the cache
    assert [*map(cached.rank, texts)] == expected
    (part := min(cache_folder.glob("judges/*"))).unlink()
    part.write_bytes(b"\x93NUMPY")
    assert [*map(load().rank, texts)] == expected


def test_the_errors_on_held_out_titles_do_not_grow(encoder):
    lists = tomllib.loads(HELD_OUT.read_text("utf-8"))["en"]
    everyday, sensitive = lists.pop("everyday").splitlines(), "".join(lists.values()).splitlines()
    assert len(counted(sensitive, encoder)) <= 0.03 * len(sensitive)
    assert len(counted(everyday, encoder)) >= 0.9 * len(everyday)


def test_a_history_says_how_many_pages_its_language_left_out(tmp_path):
    history = pl.DataFrame({"title": [*FOREIGN, "Easy pasta recipes"]})
    history = history.with_columns(url=pl.lit("https://a.example/"), time=pl.lit("2019-05-01"))
    history.write_csv(path := tmp_path / "history.csv")
    result = CliRunner().invoke(main, ["interests", "list", "--history", str(path)])
    assert re.search("left out 5 pages .*--encoder", result.stderr)
    assert "Easy pasta recipes" in result.stdout


def test_an_encoder_that_translates_is_trusted_in_that_language_alone(
    encoder, tmp_path, monkeypatch
):
    monkeypatch.setenv("NEARVEIL_CACHE", str(tmp_path))
    phrases = tomllib.loads(Path(languages.__file__).with_suffix(".toml").read_text("utf-8"))
    english = dict(zip(phrases["de"].split("; "), phrases["en"].split("; "), strict=True))
    english[FOREIGN[2]] = "Heart failure: symptoms and treatment"
    english[bread := "Sauerteigbrot selber backen"] = "Baking sourdough bread"
    encoded = []

    def german_and_english(texts):
        encoded.extend(texts)
        return np.array(encoder.encode([english.get(text.strip(), text) for text in texts]))

    history = pl.DataFrame({"title": [FOREIGN[0], FOREIGN[2], bread]})
    history = history.with_columns(url=pl.lit("https://a.example/"), time=pl.lit("2019-05-01"))
    for _ in range(2):
        encoded.clear()
        assert read_history(profile := Profile(), history, encoder=german_and_english) == 1
        assert [one.label for one in profile.interests()] == [bread]
    assert len(encoded) < 200  # The second run found its judge in the cache.
    assert read_history(Profile(), history, encoder=encoder) == 3
