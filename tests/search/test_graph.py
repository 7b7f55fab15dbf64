"""Trees of clusters, against SciPy's spanning trees and against plain linear algebra."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from nearveil.search.routes.clusters.graph import Graph
from nearveil.search.routes.clusters.wiring import Tier, Wiring

CLUSTERS = 40


def wiring_of(bands, seed=0):
    rivals = sparse.random_array((CLUSTERS, CLUSTERS), density=0.3, format="csr", rng=seed)
    return Wiring.of([Tier(sparse.csr_array(rivals + rivals.T), 64)], bands)


@pytest.mark.parametrize("bands", [1, 2, 9, 39, 40])
def test_a_tree_is_the_heaviest_and_gives_back_each_clusters_scores(bands):
    rng, graph = np.random.default_rng(bands), wiring_of(bands).graph
    weights = rng.normal(size=(20, CLUSTERS))
    trees = graph.grow(weights)
    for row, chosen in zip(weights, trees.clusters, strict=True):
        costs = np.zeros((bands + 1, bands + 1))
        np.minimum.at(costs, tuple(graph.ends), -row - 99)
        assert row[chosen].sum() == pytest.approx(-minimum_spanning_tree(costs).sum() - 99 * bands)

    code = np.zeros((bands + 1, CLUSTERS))
    code[graph.ends[0], np.arange(CLUSTERS)], code[graph.ends[1], np.arange(CLUSTERS)] = 1, -1
    scores = rng.random((20, bands, 5))
    answers = np.array([code[:, own] @ x for own, x in zip(trees.clusters, scores, strict=True)])
    answers[:, 0] = np.nan  # the ground is never sent
    solved = trees.sums_below(answers % 1) * trees.signs[..., None]
    assert abs((solved - scores + 0.5) % 1 - 0.5).max() < 1e-12


def test_a_band_that_no_cluster_reaches_is_noticed():
    assert not Graph(np.array([[1, 3, 3], [0, 2, 2]]), 3).is_connected()
    assert Graph(np.array([[1, 3, 3], [0, 2, 1]]), 3).is_connected()


def test_further_vectors_probe_further_clusters():
    promise = np.random.default_rng(0).normal(size=(1, 1, CLUSTERS))
    probes = list(wiring_of(9).graph.probes(promise, 3))
    useful = np.concatenate([own.trees.clusters[own.useful] for own in probes])
    assert len(useful) == len({*useful}) > 24


@pytest.mark.parametrize("wanted", [1, 2, 3])
def test_interests_that_share_a_vector_each_get_their_best_cluster(wanted):
    promise = np.random.default_rng(1).normal(size=(1, 3, CLUSTERS))
    promise[0, [0, 1, 2], [3, 14, 15]] = 9
    (probes,) = wiring_of(12).graph.probes(promise, 1, wanted)
    asked = {*zip(probes.owners[0], probes.trees.clusters[0], strict=True)}
    assert {owner for owner, _ in asked} == {*range(wanted)}
    assert {(query, promise[0, query].argmax()) for query in range(wanted)} <= asked
