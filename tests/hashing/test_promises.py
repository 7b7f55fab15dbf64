"""Collision rates and distortion, held to their formulas."""

import tracemalloc

import numpy as np
import pytest
from scipy import integrate, sparse, stats
from scipy.spatial.distance import pdist
from sklearn.random_projection import johnson_lindenstrauss_min_dim

from nearveil.hashing import (
    HyperplaneHash,
    JohnsonLindenstrauss,
    MinHash,
    PStableHash,
    hyperplane_collision_probability,
    johnson_lindenstrauss_size,
    pstable_collision_probability,
)

TRIALS = 20_000


def assert_rate(outcomes, chance):
    assert abs(outcomes.mean() - chance) <= 4 * np.sqrt(chance * (1 - chance) / outcomes.size)


@pytest.mark.parametrize("distance", [0, 0.3, 2, 9])
@pytest.mark.parametrize("p", [1, 2])
def test_pstable_hashes_collide_as_the_formula_says(p, distance):
    step = np.array([1.0, -2, 0.5])
    pair = [np.zeros(3), distance * step / np.linalg.norm(step, p)]
    first, second = PStableHash(TRIALS, width=2.5, p=p, random_state=0).fit_transform(pair)
    assert_rate(first == second, pstable_collision_probability(distance, width=2.5, p=p))


@pytest.mark.parametrize(("p", "law"), [(1, stats.cauchy), (2, stats.norm)])
def test_the_pstable_formula_equals_its_integral(p, law):
    chance, _ = integrate.quad(lambda gap: 2 * law.pdf(gap, scale=3) * (1 - gap / 4), 0, 4)
    found = pstable_collision_probability([0, 3, np.inf], width=4, p=p)
    assert found == pytest.approx([1, chance, 0])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_worked_example_of_gore_2014(form):
    vectors = [[-1.3, 0.8, 0.3, -1, 1.7], [-0.3, 0.3, -0.6, 0.9, -1.2], [0.1, -0.5, -2.4, 0, -1.2]]
    rows = [[1, 1, 0, 0, 1], [1, 0, 0, 1, 0], [0, 1, 1, 0, 1], [0, 0, 1, 1, 0], [0, 0, 0, 1, 0]]
    hashes = PStableHash(width=1, vectors=vectors, offset=0.8).fit_transform(form(np.array(rows)))
    assert hashes.tolist() == [[2, -1, -1], [-2, 1, 0], [3, -1, -4], [0, 1, -2], [-1, 1, 0]]


@pytest.mark.parametrize("cosine", [-1, 0, 0.6, 0.95, 1])
@pytest.mark.parametrize(("bits", "tables"), [(1, 1), (5, 3)])
def test_hyperplane_buckets_collide_as_the_formula_says(bits, tables, cosine):
    pair = [[3, 0], [cosine, np.sqrt(1 - cosine**2)]]
    first, second = HyperplaneHash(bits, n_tables=tables * TRIALS, random_state=0).fit_transform(
        pair
    )
    shared = (first == second).reshape(TRIALS, tables).any(axis=1)
    assert_rate(shared, hyperplane_collision_probability(cosine, n_bits=bits, n_tables=tables))


@pytest.mark.parametrize("bits", [1, 10, 33, 64])
def test_the_first_hyperplane_gives_the_highest_bit(bits):
    points = np.random.default_rng(0).normal(size=(9, 6))
    hasher = HyperplaneHash(bits, n_tables=2, random_state=0).fit(points)
    sides = np.where(np.einsum("rf,tbf->rtb", points, hasher.normals_) > 0, "1", "0")
    expected = [[int("".join(table), 2) for table in row] for row in sides]
    assert hasher.transform(points).tolist() == expected


@pytest.mark.parametrize("stride", [1, 64])
@pytest.mark.parametrize(("size", "shared"), [(1, 0), (2, 1), (5, 4), (40, 10), (300, 200)])
def test_minhashes_agree_at_the_jaccard_index(size, shared, stride):
    """Evenly spaced columns are the hard case for a linear hash."""
    sets = np.zeros((2, 2 * size * stride), bool)
    sets[0, ::stride][:size] = sets[1, ::stride][size - shared : 2 * size - shared] = True
    first, second = MinHash(TRIALS, random_state=0).fit_transform(sets)
    jaccard = shared / (2 * size - shared)
    assert_rate(first == second, jaccard)
    assert_rate(first & 1 == second & 1, (1 + jaccard) / 2)


def test_a_signature_does_not_depend_on_the_rows_beside_it():
    random = np.random.default_rng(0)
    sets = random.random((600, 80)) < random.choice([0.01, 0.3, 0.9], (600, 1))
    hasher = MinHash(16, random_state=0).fit(sets)
    signatures = hasher.transform(sparse.csr_array(sets))
    assert np.array_equal(signatures, [hasher.transform([row])[0] for row in sets])
    assert not sets.any(axis=1).all()
    assert ((signatures != 0) == sets.any(axis=1, keepdims=True)).all()


def test_stored_zeros_and_entries_that_cancel_are_not_members():
    untidy = sparse.csr_array(([2, 0, -7, -2], [3, 1, 0, 3], [0, 4]), (1, 4))
    hasher = MinHash(random_state=0).fit(untidy)
    assert np.array_equal(hasher.transform(untidy), hasher.transform([[1, 0, 0, 0]]))
    assert untidy.indices.tolist() == [3, 1, 0, 3]


def test_minhash_needs_little_memory_for_wide_sets():
    sets = sparse.vstack([sparse.eye_array(200, 100_000), np.ones((1, 100_000))], format="csr")
    tracemalloc.start()
    signatures = MinHash(random_state=0).fit_transform(sets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert signatures.all()


@pytest.mark.parametrize("nonzeros", [None, 7])
def test_the_automatic_size_keeps_every_distance_within_eps(nonzeros):
    points = sparse.random_array((100, 2_000), density=0.02, rng=0)
    projected = JohnsonLindenstrauss(eps=0.3, nonzeros=nonzeros, random_state=0).fit_transform(
        points
    )
    assert projected.shape[1] == johnson_lindenstrauss_size(100, eps=0.3)
    assert projected.shape[1] == johnson_lindenstrauss_min_dim(100, eps=0.3) + 1
    ratios = pdist(projected, "sqeuclidean") / pdist(points.toarray(), "sqeuclidean")
    assert np.abs(ratios - 1).max() < 0.3


@pytest.mark.parametrize("nonzeros", [None, 1, 3])
def test_squared_lengths_are_unbiased_with_variance_two_over_the_size(nonzeros):
    points = sparse.random_array((3_000, 5_000), density=0.012, rng=0).sign()
    model = JohnsonLindenstrauss(32, nonzeros=nonzeros, random_state=0).fit(points)
    projected = model.transform(points)
    assert np.allclose(projected, points @ model.components_.T)
    ratios = (projected**2).sum(axis=1) / points.sum(axis=1)
    assert ratios.mean() == pytest.approx(1, abs=0.02)
    assert ratios.var() == pytest.approx(2 / 32, rel=0.1)
