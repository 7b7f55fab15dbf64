"""Compare probes with users, by their profiles or by their hashes.

Sums of whole numbers are exact here. So equal distances tie, and the result for one pair does not
depend on the other rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.core.blobs import aligned
from nearveil.core.rows import InputRows, blocks
from nearveil.identity.paper.kernels import LANES, count_equal, in_threads, multiply_hashes

_VALUES_IN_CACHE = 1 << 18


def as_profiles(rows: InputRows) -> sparse.csr_array:
    """Return a sparse float64 copy of the rows, with sorted columns and no stored zeros."""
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
    return sparse.csr_array((rows.data**2, rows.indices, rows.indptr), rows.shape).sum(axis=1)


def profile_distances(probes: sparse.csr_array, users: sparse.csr_array) -> NDArray[np.float64]:
    """Return the distance from each probe's profile to each user's, shaped (probes, users)."""
    products = np.empty((probes.shape[0], users.shape[0]))
    # BLAS is much quicker, and half-full rows take hardly more memory when they are dense.
    matrix = users.toarray() if 2 * users.nnz > users.shape[0] * users.shape[1] else users
    for block in blocks(probes.shape[0], probes.shape[1], _VALUES_IN_CACHE):
        products[block] = (matrix @ probes[block].toarray().T).T
    return _distances(products, squared_lengths(probes), squared_lengths(users))


def hash_distances(
    probes: NDArray[Any], users: NDArray[Any], user_squares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the distance from each probe's hashes to each user's, shaped (probes, users).

    `user_squares` holds the squared lengths of the users' rows.
    """
    probe_squares = squared_lengths(probes)
    # No partial sum of a product exceeds the product of the lengths.
    largest = np.sqrt(probe_squares.max(initial=0) * user_squares.max())
    products = np.empty((len(probes), len(users)))

    def multiply(share: slice) -> None:
        multiply_hashes(probes[share], users, products[share])

    if probes.dtype == users.dtype == np.int16 and largest < 2**31:
        in_threads(multiply, len(probes), len(probes) * users.size)
    else:
        wide = probes.astype(np.float64)
        for block in blocks(len(users), users.shape[1]):
            products[:, block] = wide @ users[block].astype(np.float64).T
    return _distances(products, probe_squares, user_squares)


def shared_hashes(probes: NDArray[Any], users: NDArray[Any]) -> NDArray[np.int32]:
    """Return how many hashes each probe shares with each user, shaped (probes, users)."""
    low, high = min(probes.min(), users.min()), max(probes.max(), users.max())
    # Values less than 256 apart stay distinct as bytes, of which a processor compares the most.
    dtype = np.int8 if int(high) - int(low) < 256 else np.result_type(probes, users)
    # The padding of a probe differs from that of a user, so it adds nothing to a count.
    left, right = _padded(probes, dtype, 0), _padded(users, dtype, 1)
    counts = np.empty((len(probes), len(users)), np.int32)

    def count(share: slice) -> None:
        count_equal(left[share], right, counts[share])

    in_threads(count, len(probes), len(probes) * users.size // 8)
    return counts


def _padded(hashes: NDArray[Any], dtype: Any, padding: int) -> NDArray[Any]:
    rows, width = len(hashes), hashes.shape[1] + -hashes.shape[1] % LANES
    padded = aligned(rows * width * np.dtype(dtype).itemsize).view(dtype).reshape(rows, width)
    padded[:, : hashes.shape[1]], padded[:, hashes.shape[1] :] = hashes, padding
    return padded


def _distances(
    products: NDArray[np.float64], row_squares: NDArray[Any], column_squares: NDArray[Any]
) -> NDArray[np.float64]:
    products *= -2
    products += row_squares[:, None]
    products += column_squares
    return np.sqrt(np.maximum(products, 0, out=products), out=products)
