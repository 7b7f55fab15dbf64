"""The exact answers that recall is measured against, compared with a full sort."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearveil.search.fitting.calibration import Calibration
from nearveil.search.fitting.items import Items


@pytest.mark.parametrize("spread", [1, 1e-5])  # float32 cannot rank the members of a tight clump
@pytest.mark.parametrize("kinds", [None, np.arange(20_000) % 150])
def test_the_exact_answers_are_those_of_a_full_sort(spread, kinds):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(40, 8))[rng.integers(40, size=20_000)]
    items = Items.fit(centres + rng.normal(0, spread, centres.shape), "l2")
    rows = np.arange(0, 20_000, 200)
    searches = Calibration(items, items.taken(rows), "", held_out=rows, kinds=kinds)
    for row, found in zip(rows[::10], searches.best[::10], strict=True):
        (distances,) = cdist(items.vectors[[row]], items.vectors, "sqeuclidean")
        best = distances.argsort()[1:]
        if kinds is not None:
            best = best[np.sort(np.unique(kinds[best], return_index=True)[1])]
        assert distances[found] == pytest.approx(distances[best[:100]], rel=0, abs=1e-14)
