"""Euclidean distances between profiles and between rows of hashes.

They are exact for whole numbers, so a tie is a tie and no pair's result depends on other rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.core.rows import InputRows, blocks
from nearveil.identity.paper.kernels import in_threads, multiply_hashes

_VALUES_IN_CACHE = 1 << 18


def as_profiles(rows: InputRows) -> sparse.csr_array:
    """A float64 copy with sorted columns, in which only an empty row has no stored value."""
    if isinstance(rows, np.ndarray):
        filled = rows != 0
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(filled, axis=1))])
        columns = np.broadcast_to(np.arange(rows.shape[1], dtype=np.int32), rows.shape)[filled]
        return sparse.csr_array((rows[filled].astype(np.float64), columns, starts), rows.shape)
    profiles = sparse.csr_array(rows, dtype=np.float64, copy=True)
    profiles.sum_duplicates()
    profiles.eliminate_zeros()
    return profiles


def is_empty(profiles: sparse.csr_array) -> NDArray[np.bool_]:
    return np.diff(profiles.indptr) == 0


def squared_lengths(rows: InputRows) -> NDArray[np.float64]:
    if isinstance(rows, np.ndarray):
        return np.einsum("rh,rh->r", rows, rows, dtype=np.float64)
    return rows.power(2).sum(axis=1)


def profile_distances(probes: sparse.csr_array, users: sparse.csr_array) -> NDArray[np.float64]:
    """The distance from each probe's profile to each user's, shaped (probes, users)."""
    products = np.empty((probes.shape[0], users.shape[0]))
    for block in blocks(probes.shape[0], probes.shape[1], _VALUES_IN_CACHE):
        products[block] = (users @ probes[block].toarray().T).T
    return _distances(products, squared_lengths(probes), squared_lengths(users))


def hash_distances(
    probes: NDArray[Any], users: NDArray[Any], user_squares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The distance from each probe's hashes to each user's, shaped (probes, users).

    `user_squares` holds the squared lengths of the users' rows.
    """
    probe_squares = squared_lengths(probes)
    # No partial sum of a product exceeds the product of the lengths.
    largest = np.sqrt(probe_squares.max(initial=0) * user_squares.max())
    products = np.empty((len(probes), len(users)))

    def multiply(share: slice) -> None:
        multiply_hashes(probes, users[share], products[:, share])

    if probes.dtype == users.dtype == np.int16 and largest < 2**31:
        in_threads(multiply, len(users), len(probes) * users.size)
    else:
        wide = probes.astype(np.float64)
        for block in blocks(len(users), users.shape[1]):
            products[:, block] = wide @ users[block].astype(np.float64).T
    return _distances(products, probe_squares, user_squares)


def _distances(
    products: NDArray[np.float64], row_squares: NDArray[Any], column_squares: NDArray[Any]
) -> NDArray[np.float64]:
    products *= -2
    products += row_squares[:, None]
    products += column_squares
    return np.sqrt(np.maximum(products, 0, out=products), out=products)
