"""The random profiles of the paper's section 4.4, and its measures of a data set."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.core.checks import share, whole_number
from nearveil.core.rows import InputRows, as_rows, blocks, dense
from nearveil.errors import InputError
from nearveil.hashing.seeds import SeedLike, random_stream

MOST_BITS = 2_000_000_000


def random_profiles(
    users: int = 100,
    dimensions: int = 15_625,
    *,
    sparsity: float = 0.3,
    noise: float = 0.15,
    random_state: SeedLike = None,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return training and testing profiles, each shaped (users, dimensions).

    A training bit is 0 with chance `sparsity`, and is flipped for testing with chance `noise`.
    """
    shape = whole_number("users", users), whole_number("dimensions", dimensions)
    zeros, flips = share("sparsity", sparsity), share("noise", noise)
    if shape[0] * shape[1] > MOST_BITS:
        raise InputError(
            f"users times dimensions is {shape[0] * shape[1]:,} and the limit is {MOST_BITS:,}; "
            "lower one of them"
        )
    stream = random_stream(random_state)
    training, testing = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
    for block in blocks(*shape):
        training[block] = stream.random_sample(training[block].shape) >= zeros
        testing[block] = training[block] ^ (stream.random_sample(training[block].shape) < flips)
    return training, testing


def sparsity(training: Any) -> float:
    """Return the share of the profiles' values that are zero."""
    rows = as_rows(training, "training")
    return 1 - _share(rows, (dense(rows[block]) != 0 for block in blocks(*rows.shape)))


def noise(training: Any, testing: Any) -> float:
    """Return the share of values that differ between the training and testing profiles."""
    before, after = as_rows(training, "training"), as_rows(testing, "testing")
    if before.shape != after.shape:
        raise InputError(
            f"training is shaped {before.shape} and testing {after.shape}; "
            "give the same users in the same order"
        )
    return _share(before, (dense(before[b]) != dense(after[b]) for b in blocks(*before.shape)))


def true_noise(training: Any, testing: Any) -> float:
    """Return noise / (1 - sparsity): the changes for each non-zero value. It can exceed 1."""
    if not (filled := 1 - sparsity(training)):
        raise InputError("every training profile is empty; give at least one non-zero value")
    return noise(training, testing) / filled


def profile_measures(training: Any, testing: Any) -> dict[str, float]:
    return {
        "dimensions": training.shape[1],
        "sparsity": sparsity(training),
        "noise": noise(training, testing),
        "true_noise": true_noise(training, testing),
    }


def _share(profiles: InputRows, flags: Iterable[NDArray[np.bool_]]) -> float:
    if not profiles.shape[0]:
        raise InputError("there are no profiles; give at least one row")
    return int(sum(map(np.count_nonzero, flags))) / (profiles.shape[0] * profiles.shape[1])
