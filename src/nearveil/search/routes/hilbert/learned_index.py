"""Fits the layers of lines that predict where a key falls in a sorted list."""

import numpy as np

from nearveil.lattice.lookup import LARGEST_ENTRY
from nearveil.search.routes.hilbert.curves import KEY_BITS
from nearveil.search.routes.hilbert.find import INTERCEPT_POINT, SLOPE_POINT, cell_bits, first_node
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats

LAYERS = 3
_SAMPLES = 256  # for each node


def node_ranks(nodes: int, count: int) -> Floats:
    """Return the rank at each node. The outer nodes are a margin, so that the ends do not wrap."""
    margin = max(1, nodes // 128)
    return (np.arange(nodes) - margin) * count / (nodes - 1 - 2 * margin)


def step(table: Integers, node: Integers, keys: Integers, fractions: Integers) -> Integers:
    """Evaluate one layer without encryption.

    `fractions` are the masks' parts that decide rounding.
    """
    nodes = table.shape[1]
    cell, (intercepts, slopes) = cell_bits(nodes), table[:, node]
    positions = (intercepts << cell - INTERCEPT_POINT) + (slopes * keys << cell - SLOPE_POINT)
    return (positions + fractions >> cell) % nodes


def walk(layers: Integers, keys: Integers, rng: np.random.Generator) -> Integers:
    """Return the last node that each key reaches, with random rounding as in a real search."""
    node = first_node(keys, layers.shape[-1])
    for table in layers:
        node = _step_at_random(table, node, keys, rng)
    return node


def fit(sorted_keys: Integers, nodes: int, rng: np.random.Generator) -> Integers:
    """Fit each line by least squares to the keys that reach it.

    The result is shaped (layers, 2, nodes).
    """
    # Keys that no item has are rare among queries, but each must lead somewhere sensible too.
    unused = np.linspace(0, 2**KEY_BITS - 1, 4 * nodes).astype(np.int64)
    picked = np.linspace(0, len(sorted_keys) - 1, _SAMPLES * nodes).round().astype(np.int64)
    keys = np.concatenate([sorted_keys[picked], unused])
    ranks = (sorted_keys.searchsorted(keys) + sorted_keys.searchsorted(keys, side="right")) / 2
    targets = np.interp(ranks, node_ranks(nodes, len(sorted_keys)), np.arange(nodes))

    node, layers = first_node(keys, nodes), []
    for _ in range(LAYERS):
        layers.append(_lines(node, keys, targets, nodes))
        node = _step_at_random(layers[-1], node, keys, rng)
    return np.array(layers)


def _step_at_random(
    table: Integers, node: Integers, keys: Integers, rng: np.random.Generator
) -> Integers:
    return step(table, node, keys, rng.integers(1 << cell_bits(table.shape[1]), size=len(keys)))


def _lines(node: Integers, keys: Integers, targets: Floats, nodes: int) -> Integers:
    counts = np.bincount(node, minlength=nodes)
    x, y = (np.bincount(node, values, nodes) / np.maximum(counts, 1) for values in (keys, targets))
    dx, dy = keys - x[node], targets - y[node]
    slopes = np.bincount(node, dx * dy, nodes) / np.maximum(np.bincount(node, dx**2, nodes), 1)
    slopes = np.rint(slopes * 2**SLOPE_POINT).clip(0, LARGEST_ENTRY)
    # A node that nothing reached passes its visitors straight on.
    intercepts = np.where(counts, y - x * slopes / 2**SLOPE_POINT, np.arange(nodes))
    intercepts = (intercepts + nodes / 2) % nodes - nodes / 2
    return np.array([np.rint(intercepts * 2**INTERCEPT_POINT), slopes], np.int64)
