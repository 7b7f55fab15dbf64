"""Which interests a request carries, and which of them fills each place.

Most of what people read has nothing to do with a given catalogue. The centres of its clusters are
public, so the device can tell what it sells before asking.
"""

from collections.abc import Sequence

import numpy as np

from nearveil.hashing.rows import unit_rows
from nearveil.search.manifest import Manifest
from nearveil.search.routes.clusters import Clusters
from nearveil.search.space import Floats

_FEWEST_CENTRES = 16
"""Fewer say too little of what a catalogue holds."""
_LEAST_FIT = 0.1


def claims(manifest: Manifest, vectors: Floats, weights: Floats) -> Floats:
    """Each interest's claim to places, from its weight and from how well the catalogue suits it.

    Roots of the weights let a lesser interest be seen. Where the fit is unknown the root is milder,
    since a stray page may then win a place with an ad that does not suit it.
    """
    route, space = manifest.route, manifest.space
    if not isinstance(route, Clusters) or sum(route.groups) < _FEWEST_CENTRES:
        return np.sqrt(weights)
    with np.errstate(all="ignore"):  # the centres are the broker's
        points = unit_rows(np.array([space.point(space.query(vector)) for vector in vectors]))
        cosines = points @ unit_rows(route.codebook(space).centres.astype(np.float64)).T
    fit = np.nan_to_num(cosines).max(axis=1).clip(_LEAST_FIT, 1)
    return np.cbrt(weights) * np.sqrt(fit)


def share_places(shares: Sequence[float], k: int) -> list[int]:
    """The interest that fills each of k places, in proportion, by D'Hondt's method."""
    taken = [0] * len(shares)
    turns = []
    for _ in range(k):
        turn = max(range(len(shares)), key=lambda at: shares[at] / (taken[at] + 1))
        taken[turn] += 1
        turns.append(turn)
    return turns
