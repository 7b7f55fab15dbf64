"""Matching probes to users one to one, for probes that are known to be different people."""

import numpy as np

from nearveil import limits
from nearveil.errors import InputError
from nearveil.identity.bags import Bags, Integers
from nearveil.identity.models import ProbeScorer, Scores

_VISITS_AT_ONCE = 200_000


def assign(scorer: ProbeScorer, probes: Bags, users: int, most: int) -> tuple[Scores, Integers]:
    """Return each probe's mean daily score for each user, and its assigned user or -1.

    The assignment has the highest sum of scores. `most` days are scored at a time.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    if len(probes) * users > limits.ASSIGNED_PAIRS:
        raise InputError(
            f"{len(probes):,} probes and {users:,} users make over {limits.ASSIGNED_PAIRS:,} "
            "pairs; give fewer probes, or leave out --one-to-one or one_to_one="
        )
    sums, totals = np.zeros((len(probes), users)), np.zeros(len(probes))
    for days in probes.cut("day").runs(_VISITS_AT_ONCE, most):
        weights = np.log1p(days.sizes / limits.PROBE_VISITS)  # a longer day says a little more
        np.add.at(sums, days.owners, weights[:, None] * scorer.compare(days)[0])
        np.add.at(totals, days.owners, weights)
    means, assigned = sums / totals[:, None], np.full(len(probes), -1)
    rows, columns = linear_sum_assignment(np.nan_to_num(means, neginf=-1e9), maximize=True)
    assigned[rows] = columns
    return means, assigned
