"""Derive k, w and L from a miss rate: how often a matcher may fail to name the nearest user.

The paper points to Slaney's analysis, which is for tables in which all k hashes must agree. The
paper's matchers use hashes differently, so each has its own bound here. A round's chance of a miss
is summed over the other users, and the result is right whenever most rounds are.
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from nearveil.core.checks import check_choice, positive_number, whole_number
from nearveil.errors import InputError
from nearveil.hashing import pstable_collision_probability
from nearveil.identity.paper.distances import profile_distances, squared_lengths

MatchRule: TypeAlias = Literal["closest hash", "vote", "distance"]
"""How a round picks its user: as `ModeClosestHash`, or as `Bins` by vote or by distance."""

_HASHES_A_ROUND = np.arange(1, 10_001)  # The range that the paper tried.
_ROUNDS = range(1, 1_000, 2)
_SAMPLED_USERS = 200
# Rounding two projections down adds this to the mean square of their difference.
_ROUNDING_VARIANCE = 1 / 6


class Parameters(NamedTuple):
    """The paper's k, w and L."""

    n_hashes: int
    width: float
    rounds: int


def derive_parameters(
    rule: MatchRule, miss_rate: float, users: int, far: float, contrast: float = 1.1
) -> Parameters:
    """Return the parameters with the fewest hashes that miss at most at `miss_rate`.

    The rate holds for a probe that is within `far / contrast` of one user, and at least `far` from
    the others. The nearest user may still be the wrong person.
    """
    check_choice("rule", rule, ("closest hash", "vote", "distance"))
    target = positive_number("miss_rate", miss_rate, below=1)
    if positive_number("contrast", contrast) <= 1:
        raise InputError(f"contrast is {contrast!r}; give a number above 1")
    rivals, near = whole_number("users", users) - 1, positive_number("far", far) / contrast
    width, misses = _round_misses(rule, rivals, contrast)
    options: list[tuple[int, int]] = []
    for rounds in _ROUNDS:
        if options and rounds >= min(options)[0]:
            break
        # The chance of a miss in one round at which most rounds miss at the target rate.
        allowed = special.betaincinv((rounds + 1) / 2, (rounds + 1) / 2, target)
        if len(enough := _HASHES_A_ROUND[misses <= allowed]):
            options.append((int(enough[0]) * rounds, rounds))
    if not options:
        raise InputError(
            f"no number of hashes reaches a miss rate of {target:g} among {users:,} users at a "
            f"contrast of {contrast:g}; raise the contrast, or use NearestNeighbour"
        )
    total, rounds = min(options)
    return Parameters(total // rounds, width * near, rounds)


def spacing(profiles: sparse.csr_array) -> float:
    """Return the median distance between neighbouring users, or a lone profile's length."""
    distances = profile_distances(profiles[:: -(-profiles.shape[0] // _SAMPLED_USERS)], profiles)
    longest = float(np.sqrt(squared_lengths(profiles).max()))
    # Rounding leaves a profile slightly apart from itself.
    nearest = distances.min(axis=1, where=distances > 1e-6 * longest, initial=np.inf)
    return float(np.median(nearest)) if np.isfinite(nearest).all() else longest or 1.0


def _round_misses(
    rule: MatchRule, rivals: int, contrast: float
) -> tuple[float, NDArray[np.float64]]:
    """Return w in units of the nearest user's distance, and a round's miss rate for each k."""
    k = _HASHES_A_ROUND
    if rule == "closest hash":
        # Squared hash distances are chi-squared, so the ratio of two follows an F distribution.
        width = 0.25
        rounding = _ROUNDING_VARIANCE * width**2
        return width, rivals * special.fdtrc(k, k, (contrast**2 + rounding) / (1 + rounding))
    widths = np.geomspace(0.25, 16 * contrast, 100)
    own = pstable_collision_probability(1 / widths, width=1)
    rival = pstable_collision_probability(contrast / widths, width=1)
    # Chernoff's bound, for each hash, on a rival sharing as many hashes as the nearest user.
    bounds = 1 - (np.sqrt(own * (1 - rival)) - np.sqrt(rival * (1 - own))) ** 2
    best = bounds.argmin()
    # By distance, the nearest user wins whenever they are a candidate at all.
    misses = rivals * bounds[best] ** k if rule == "vote" else (1 - own[best]) ** k
    return float(widths[best]), misses
