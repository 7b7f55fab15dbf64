"""`encoder=` takes a function, and knows it by its vectors."""

import asyncio
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from nearveil import (
    AdClient,
    AsyncClient,
    Broker,
    Client,
    EncoderMismatchError,
    FunctionEncoder,
    Index,
    InputError,
    Profile,
    load_encoder,
    make_page,
    page_tag,
)
from nearveil.core.fingerprints import same_encoder

TITLES = ["hiking boots", "family tent", "espresso machine", "bread flour", "road bike"]


def model(seed=0, cosine=1.0, machine=0, dimensions=48):
    """A function that sums its words' random vectors. Another machine's lie at this cosine."""

    def random(*seeds):
        return np.random.default_rng(seeds).normal(size=dimensions)

    def vector(text):
        exact = sum(random(seed, zlib.crc32(word.encode())) for word in text.lower().split())
        exact /= np.linalg.norm(exact)
        aside = random(seed, machine, zlib.crc32(text.encode()))
        aside -= (aside @ exact) * exact
        return cosine * exact + np.sqrt(1 - cosine**2) * aside / np.linalg.norm(aside)

    def embed(texts):
        return np.array([vector(text) for text in texts])

    return embed


def alike(one, other):
    return same_encoder(load_encoder(one).fingerprint, load_encoder(other).fingerprint)


@pytest.fixture(scope="module")
def shop():
    items = [{"id": f"sku-{n}", "title": title} for n, title in enumerate(TITLES)]
    return Index.build(items, encoder=model())


def test_scores_are_the_functions_cosines(shop):
    hits = Client(Broker(shop), encoder=model()).search("warm boots", k=5, words=False)
    cosines = model()(TITLES) @ model()(["warm boots"])[0]
    assert [hit.record["title"] for hit in hits] == [TITLES[n] for n in np.argsort(-cosines)]
    np.testing.assert_allclose([hit.score for hit in hits], np.sort(cosines)[::-1], atol=1e-5)
    awaited = asyncio.run(AsyncClient(Broker(shop), encoder=model()).search("warm boots", k=5))
    assert [hit.id for hit in awaited] == [hit.id for hit in hits]
    assert shop.report.encoder == "embed"


def test_the_same_model_matches_in_another_process(shop, tmp_path):
    shop.save(tmp_path / "shop.nv")
    code = (
        "import runpy, sys, nearveil; embed = runpy.run_path(sys.argv[1])['model']();"
        "print(nearveil.load_encoder(embed).fingerprint)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, Path(__file__)], text=True)
    assert printed.strip() == Index.open(tmp_path / "shop.nv").manifest.space.encoder


def test_a_fingerprint_is_the_same_in_every_release():
    def letters(texts):
        return [[text.count(letter) for letter in "aeiost"] for text in texts]

    stored = (
        "2026f3190e2b2bf209d4c2d400000000d0d0e2cb23bdebdad8efdde1d6e1fb10"
        "f1d32df100000000000000000a0a34d300f8e51b2f00d13b32083a4a84e5e359"
    )
    assert same_encoder(load_encoder(letters).fingerprint, stored)


@pytest.mark.parametrize("seed", range(4))
def test_rounding_is_forgiven_and_a_nearby_model_is_not(seed):
    def in_half_precision(texts):
        return model(seed)(texts).astype(np.float16)

    assert alike(model(seed), in_half_precision)
    assert alike(model(seed), model(seed, cosine=0.9999))
    assert not alike(model(seed), model(seed, cosine=0.995))


def test_a_model_that_cuts_long_texts_short_is_another():
    def embed(texts):
        return model()([" ".join(text.split()[:64]) for text in texts])

    assert not alike(model(), embed)


@pytest.mark.parametrize("other", [model(seed=1), model(dimensions=49), None])
def test_another_model_is_refused_even_under_the_same_name(shop, other):
    with pytest.raises(EncoderMismatchError):
        Client(Broker(shop), encoder=other).search("boots")
    with pytest.raises(EncoderMismatchError):
        AdClient(Broker(shop), encoder=other).ads()
    with pytest.raises(EncoderMismatchError):
        shop.updated([{"id": "new", "title": "tea pot"}], encoder=other or "hybrid")


def test_an_update_needs_the_encoder_only_for_new_text(tmp_path):
    items = [{"id": n, "title": title, "price": n} for n, title in enumerate(TITLES)]
    built, new = Index.build(items, encoder=model()), [{"id": 9, "title": "tea pot"}]
    built.save(path := tmp_path / "a.nv")

    index = Index.open(path).updated(delete=[0, 1, 2], patch=[{"id": 4, "price": 7}])
    (hit,) = Client(Broker(index), encoder=model()).search("bike", 1)
    assert (index.ids(), hit.id, hit.record["price"]) == ([3, 4], 4, 7)
    assert "recall should be measured again" in index.report.notes[-1]
    with pytest.raises(EncoderMismatchError, match="to encode new text"):
        index.updated(new)

    for index in built, Index.open(path, encoder=model()):
        assert 9 in index.updated(delete=[0]).updated(new)


def test_each_machine_may_round_differently(shop):
    updater, publisher, reader = (load_encoder(model(0, 0.99995, n)) for n in (1, 2, 3))
    assert len({e.fingerprint for e in (updater, publisher, reader, load_encoder(model()))}) == 4
    broker = Broker(shop.updated([{"id": "new", "title": "tea pot"}], encoder=updater))
    assert Client(broker, encoder=reader).search("tea")[0].id == "new"

    profile = Profile()
    profile.read(make_page("tea pot", time=1709323200, encoder=publisher))
    client = AdClient(broker, profile, encoder=reader)
    visit = {"time": ["2024-03-01 20:00"], "url": ["https://a.example/1"], "title": ["road bike"]}
    client.read(pl.DataFrame(visit))
    assert {interest.label for interest in profile.interests()} == {"tea pot", "road bike"}
    ads = client.ads(2)
    assert all(ad.interest.label == ad.hit.record["title"] for ad in ads) and len(ads) == 2
    assert shop.manifest.space.encoder in page_tag("road bike", encoder=model())


def test_lists_sparse_rows_and_callable_objects_will_do():
    class Model:
        def __call__(self, texts, scale=1):
            return (model()(texts) * scale).tolist()

    def as_sparse(texts):
        return sparse.csr_array(model()(texts))

    given = Model(), partial(Model(), scale=1e100), as_sparse
    assert [load_encoder(one).name for one in given] == ["Model", "Model", "as_sparse"]
    assert all(alike(model(), one) for one in given)
    assert FunctionEncoder(lambda texts: model()(texts), name="mine").name == "mine"


def test_a_special_vocabulary_needs_its_own_probes():
    def counter(*genes):
        def embed(texts):
            return [[text.count(gene) for gene in genes] for text in texts]

        return embed

    with pytest.raises(InputError, match="all the probe texts one vector"):
        load_encoder(counter("BRCA1", "TP53"))
    one, same, other = (
        FunctionEncoder(counter(*genes), probes=["BRCA1", "TP53 EGFR"])
        for genes in (["BRCA1", "TP53"], ["BRCA1", "TP53"], ["TP53", "BRCA1"])
    )
    assert alike(one, same) and not alike(one, other)


def with_dropout(texts, rng=np.random.default_rng(0)):  # noqa: B008
    return model()(texts) * (rng.random((len(texts), 48)) > 0.1)


def fitted_to_each_list(texts):
    return model()(texts) - model()(texts).mean(axis=0)


def too_few(texts):
    return model()(texts[1:])


def not_finite(texts):
    return model()(texts) * np.nan


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda texts: model()(texts), "a lambda has no name.*def"),
        (with_dropout, "different vectors from call to call"),
        (fitted_to_each_list, "different vectors from call to call"),
        (too_few, r"too_few is shaped \(14, 48\) for 15 texts"),
        (model(dimensions=4097), "at most 4,096 numbers"),
        (not_finite, "not_finite holds NaN"),
        (object(), "such as model.encode"),
    ],
)
def test_an_unusable_function_is_refused(encoder, message, shop):
    with pytest.raises(InputError, match=message):
        Index.build(TITLES, encoder=encoder)
    with pytest.raises(InputError, match=message):
        Client(Broker(shop), encoder=encoder).search("boots")


def test_a_query_that_the_function_fails_on_sends_nothing(shop):
    def embed(texts):
        return model()(texts) * (np.nan if texts == ["secret"] else 1)

    client = Client(Broker(shop), encoder=embed)
    with pytest.raises(InputError, match="NaN"):
        list(client.search_each(["boots", "secret", "tent"]))
    assert client.traffic == Client(Broker(shop)).traffic
