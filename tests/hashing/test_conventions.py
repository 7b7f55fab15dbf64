import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from nearveil.errors import InputError
from nearveil.hashing import (
    HilbertCurve,
    HyperplaneHash,
    JohnsonLindenstrauss,
    MinHash,
    PStableHash,
)

X = np.random.default_rng(0).integers(-3, 4, (40, 6)) * (np.arange(40)[:, None] > 0)
SEEDED = [
    PStableHash(3, random_state=5),
    PStableHash(3, p=1, dtype=np.float32, random_state=5),
    HyperplaneHash(n_tables=3, random_state=2**70),
    MinHash(3, random_state=5),
    JohnsonLindenstrauss(3, random_state=5),
    JohnsonLindenstrauss(3, nonzeros=2, random_state=5),
]


@pytest.fixture(params=[*SEEDED, HilbertCurve()], ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param)


def test_every_form_of_input_gives_the_same_output(model):
    expected = model.fit_transform(X)
    mixed = pd.DataFrame(X).astype({0: object, 1: "Int64"})
    matrices = [sparse.csr_matrix(X), sparse.csc_array(X), sparse.coo_array(X.astype(np.int8))]
    for form in (X.tolist(), X.astype(np.float32), mixed, pl.DataFrame(X), *matrices):
        assert np.allclose(model.transform(form), expected, rtol=1e-12)
    assert np.allclose(model.transform(X[7:8]), expected[7:8], rtol=1e-12)
    for nothing in (X[:0], sparse.csr_array(X[:0])):
        assert model.transform(nothing).shape == (0, expected.shape[1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_past_the_first_block_are_hashed_alike(form):
    many = np.tile(X, (60, 1))
    hasher = HyperplaneHash(50, n_tables=40, random_state=0).fit(X)
    assert np.array_equal(hasher.transform(form(many)), np.tile(hasher.transform(X), (60, 1)))


def test_models_clone_pickle_and_end_a_pipeline(model):
    pipeline = make_pipeline(MaxAbsScaler(), model).fit(X)
    expected = clone(model).fit_transform(MaxAbsScaler().fit_transform(X))
    assert np.array_equal(pickle.loads(pickle.dumps(pipeline)).transform(X), expected)


def test_a_pipeline_sets_parameters():
    pipeline = make_pipeline(JohnsonLindenstrauss(4), HyperplaneHash())
    assert pipeline.set_params(hyperplanehash__n_tables=7).fit_transform(X).shape == (40, 7)
    with pytest.raises(InputError, match="no parameter 'bits'; choose from n_bits"):
        pipeline.set_params(hyperplanehash__bits=7)


def test_a_seed_names_the_same_family_in_every_release():
    """Saved indexes rely on these values."""
    row = [[9, 0, -20, 5]]
    found = [clone(model).fit_transform(row)[0].round(4).tolist() for model in SEEDED]
    assert found == [
        [6, 0, 4],
        [-3, -32, 0],
        [128, 430, 227],
        [2404604062, 1346560167, 2384509168],
        [11.8393, 1.6692, 9.873],
        [-16.9706, -3.5355, -7.7782],
    ]


def test_a_projection_keeps_float32():
    single = X.astype(np.float32)
    assert JohnsonLindenstrauss(2).fit_transform(sparse.csr_array(single)).dtype == np.float32


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[0], "reshape"),
        (X[:, :5], "has 5 features"),
        (np.where(X == 3, np.nan, X), "NaN"),
        (sparse.csr_array(np.where(X == 3, -np.inf, X)), "infinite"),
        (np.ma.masked_equal(X, 3), "masked"),
        (X.astype(str), "real numbers"),
        ([[1], [1, 2]], "one length"),
        (pd.DataFrame(X, columns=list("abcdfe")), "same order"),
    ],
)
def test_bad_rows_are_refused(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.fit(pd.DataFrame(X, columns=list("abcdef"))).transform(rows)


@pytest.mark.parametrize(
    ("unfit", "message"),
    [
        (PStableHash(width=0), "width is 0"),
        (PStableHash(width=1e-300), "too large for 64 bits"),
        (PStableHash(p=3), "choose 1 or 2"),
        (PStableHash(vectors=[[1, 2]]), "one row of 6 numbers"),
        (PStableHash(offset=[1, 2]), "2 values for 64 hashes"),
        (HyperplaneHash(65), "from 1 to 64"),
        (MinHash(2.5), "whole number"),
        (MinHash(random_state=-1), "random_state is -1"),
        (JohnsonLindenstrauss(), "raise eps or set n_components"),
        (JohnsonLindenstrauss(eps=1), "between 0 and 1"),
        (JohnsonLindenstrauss(2, nonzeros=3), "from 1 to 2"),
        (HilbertCurve(scaling="log"), "'quantile' or 'range'"),
    ],
)
def test_bad_parameters_are_refused(unfit, message):
    with pytest.raises(InputError, match=message):
        unfit.fit_transform(X)


def test_a_failed_fit_leaves_the_model_unfitted():
    hasher = MinHash().fit(X).set_params(n_hashes=0)
    with pytest.raises(InputError, match="n_hashes is 0"):
        hasher.fit(X)
    with pytest.raises(InputError, match="call fit first"):
        hasher.transform(X)


def test_dense_input_needs_only_numpy():
    script = """
import sys
import numpy.random
before = set(sys.modules)
from nearveil.hashing import *
for model in PStableHash, HyperplaneHash, MinHash, JohnsonLindenstrauss, HilbertCurve:
    model(2).fit_transform([[1, 0], [0.5, 2]])
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(loaded - sys.stdlib_module_names - {"numpy"}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "nearveil\n"


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs/hashing.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["similarity"] == pytest.approx(0.5, abs=0.1)
    assert sorted(names["distances"]) == [names["distances"][row] for row in names["order"]]
