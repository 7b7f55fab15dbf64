import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity
from tokenizers import Tokenizer

from nearveil.errors import InputError
from nearveil.text import load_encoder
from nearveil.text.builtin import RECIPES, BuiltinEncoder, wordllama_files
from nearveil.text.words import spelling_vectors


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


def test_rows_are_unit_or_zero_whatever_the_batch(encoder):
    texts = ["red shoe", "", "?!", "東京の靴", "\udcff hat"]
    vectors = encoder.encode(texts * 300)
    assert (vectors.shape, vectors.dtype) == ((1_500, encoder.dimensions), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors[:5], axis=1), [1, 0, 0, 1, 1], atol=1e-6)
    np.testing.assert_allclose(vectors[-5:], [encoder.encode([t])[0] for t in texts], atol=1e-6)
    with pytest.raises(InputError, match="list of texts"):
        encoder.encode("red shoe")


def test_meaning_and_model_numbers_both_count(encoder):
    items = ["Panasonic phone KX-TG6500B", "Panasonic phone KX-TG6700B", "Leather couch"]
    scores = encoder.encode(["kxtg6700", "kx-tg6500", "sofa"]) @ encoder.encode(items).T
    assert scores.argmax(axis=1).tolist() == [1, 0, 2]
    np.testing.assert_array_equal(*encoder.encode(["CAFÉ  Décor!", "cafe decor"]))


def test_a_recipe_of_spelling_alone_tells_model_numbers_apart():
    spelling = BuiltinEncoder("trial", replace(RECIPES["hybrid"], meaning_dimensions=0))
    scores = spelling.encode(["kxtg6700"]) @ spelling.encode(["KX-TG6500B", "KX-TG6700B"]).T
    assert scores.argmax() == 1


def test_meaning_is_the_mean_of_wordllama_tokens():
    weights, tokenizer = wordllama_files()
    tokens = Tokenizer.from_file(str(tokenizer)).compile()
    ids = tokens.encode("dishwasher", add_special_tokens=False).ids
    mean = load_file(weights)["embedding.weight"][ids].astype(float).mean(axis=0)
    vector = load_encoder("wordllama").encode(["dishwasher"])[0]
    np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-6)


def test_spelling_estimates_the_overlap_of_ngrams():
    words = ["kxtg6700", "kxtg6700b", "kxtg6500", "sofa"]
    counts = CountVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit_transform(words)
    vectors = spelling_vectors(words, (3, 4, 5), 8_192)
    np.testing.assert_allclose(vectors @ vectors.T, cosine_similarity(counts), atol=0.05)


def test_the_fingerprint_stands_for_fixed_vectors(encoder):
    # If the vector moves, raise Recipe.revision: existing indexes no longer match their queries.
    assert encoder.fingerprint.startswith("857af19cb46db5e9")
    vector = encoder.encode(["Sony KDL-40 television, 40 inch"])[0]
    np.testing.assert_allclose(vector[::64], [-0.0876, -0.0966, 0.0598, -0.0143], atol=1e-4)
    other = BuiltinEncoder("hybrid", replace(RECIPES["hybrid"], code_weight=1))
    assert other.fingerprint != encoder.fingerprint


def test_imports_stay_light_offline_and_leave_logging_alone():
    script = """
import logging, sys, nearveil.text
assert "tokenizers" not in sys.modules
nearveil.text.load_encoder().encode(["hat"])
assert not {"wordllama", "huggingface_hub", "onnxruntime", "scipy"} & set(sys.modules)
assert not logging.getLogger().handlers
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_abt_buy_products_find_their_match(encoder, shared):
    abt, buy, matches = (
        pl.read_parquet(shared / "data" / "catalogs" / f"abt_buy_{name}.parquet")
        for name in ("abt", "buy", "matches")
    )
    scores = encoder.encode(buy["name"].to_list()) @ encoder.encode(abt["name"].to_list()).T
    found = set(zip(abt["id"].gather(scores.argmax(axis=1)), buy["id"], strict=True))
    assert len(found & set(matches.iter_rows())) / len(buy) > 0.89
