import numpy as np
import pytest
from hilbertcurve.hilbertcurve import HilbertCurve as Reference

from nearveil.errors import InputError
from nearveil.hashing import HilbertCurve, hilbert_keys, key_integers, sortable_keys

GRIDS = [(1, 1), (1, 32), (2, 32), (3, 1), (3, 9), (5, 13), (4, 17), (16, 2), (50, 8), (65, 1)]


@pytest.mark.parametrize("rows", [0, 1, 30, 1_100])
@pytest.mark.parametrize(("dimensions", "bits"), GRIDS)
def test_keys_equal_the_reference(dimensions, bits, rows):
    cells = np.random.default_rng(rows).integers(0, 2**bits, (rows, dimensions))
    cells[1:2], cells[2:3] = 0, 2**bits - 1
    keys = hilbert_keys(cells, bits)
    assert (keys.dtype, keys.shape) == (np.uint64, (rows, -(-dimensions * bits // 64)))
    assert key_integers(keys) == Reference(bits, dimensions).distances_from_points(cells.tolist())


def test_the_curve_visits_every_cell_by_single_steps():
    cells = np.indices((32, 32, 32)).reshape(3, -1).T
    keys = hilbert_keys(cells, 5)[:, 0]
    assert np.array_equal(np.sort(keys), np.arange(32**3))
    assert (np.abs(np.diff(cells[np.argsort(keys)], axis=0)).sum(axis=1) == 1).all()


def test_cells_are_left_unchanged():
    cells = np.asfortranarray(np.random.default_rng(0).integers(0, 256, (2_000, 3), np.uint8))
    before = cells.copy()
    hilbert_keys(cells, np.uint8(8))
    assert np.array_equal(cells, before)


def test_wide_keys_sort_and_search_as_their_integers():
    keys = np.random.default_rng(0).choice(np.array([0, 1, 256, 2**63], np.uint64), (300, 3))
    integers, sortable = key_integers(keys), sortable_keys(keys)
    ordered = sorted(integers)
    assert key_integers(keys[np.argsort(sortable)]) == ordered
    places = np.searchsorted(np.sort(sortable), sortable)
    assert places.tolist() == [ordered.index(key) for key in integers]


@pytest.mark.parametrize(
    ("cells", "bits", "message"),
    [
        ([[0, 4]], 2, "2 bits hold 0 to 3"),
        ([[-1, 0]], 2, "from -1 to 0"),
        ([[0.5, 1]], 2, "give integers"),
        ([1, 2], 2, "reshape"),
        ([[1]], 33, "from 1 to 32"),
    ],
)
def test_bad_cells_are_refused(cells, bits, message):
    with pytest.raises(InputError, match=message):
        hilbert_keys(cells, bits)


def test_keys_must_keep_their_words():
    with pytest.raises(InputError, match="rows, words"):
        key_integers(hilbert_keys([[1, 2]], 2)[:, 0])


def test_quantile_cells_hold_equal_shares_of_skewed_data():
    points = np.random.default_rng(0).lognormal(sigma=3, size=(4_000, 2))
    curve = HilbertCurve(3).fit(points)
    assert np.abs(np.bincount(curve.cells(points)[:, 1]) - 500).max() <= 1
    assert np.array_equal(curve.transform(points), hilbert_keys(curve.cells(points), 3))


def test_range_cells_have_equal_widths_and_outliers_go_to_the_ends():
    curve = HilbertCurve(32, scaling="range").fit([[0], [1], [8]])
    cells = curve.cells([[-1e300], [2], [8], [1e300]])[:, 0]
    assert cells.tolist() == [0, 2**30, 2**32 - 1, 2**32 - 1]


def test_rare_flags_keep_their_own_cell_beside_a_constant_feature():
    flags = np.column_stack([np.arange(100) < 5, np.ones(100)])
    assert HilbertCurve(1).fit(flags).cells([[0, 1], [1, 1]]).tolist() == [[0, 1], [1, 1]]
