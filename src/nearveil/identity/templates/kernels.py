"""The loops of the `templates` method that NumPy cannot vectorise."""

from typing import Any

import numpy as np

from nearveil.core.jit import kernel

_EPOCHS = 4


@kernel(fastmath={"reassoc", "contract"})
def separate(negatives: Any, positives: Any, spreads: Any) -> Any:
    """Fit a linear SVM with squared hinge loss, by dual coordinate descent (Hsieh et al., 2008).

    Each side is CSR starts, columns and values, then a cost for each row; a cost of zero leaves a
    row out. `spreads` is the prior variance of each weight.
    """
    weights, count = np.zeros(len(spreads), np.float32), len(negatives[3])
    duals, active = np.zeros(count + len(positives[3])), np.arange(count + len(positives[3]))
    left, state = len(active), np.uint64(1)
    for epoch in range(_EPOCHS):
        for place in range(left - 1, 0, -1):  # its own generator, so every run is the same
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = np.int64(state >> np.uint64(33)) % (place + 1)
            active[place], active[other] = active[other], active[place]
        kept = 0
        for example in active[:left]:
            starts, columns, values, costs = negatives if example < count else positives
            row, sign = (example, -1.0) if example < count else (example - count, 1.0)
            if costs[row] == 0:
                continue
            own, sizes = (
                columns[starts[row] : starts[row + 1]],
                values[starts[row] : starts[row + 1]],
            )
            score, slack = np.float32(0), 0.5 / costs[row]
            for entry in range(len(own)):
                score += weights[own[entry]] * sizes[entry]
            gradient = sign * score - 1 + slack * duals[example]
            if gradient < 0 or duals[example] > 0:
                length = np.float32(0)
                for entry in range(len(own)):
                    length += spreads[own[entry]] * sizes[entry] * sizes[entry]
                change = max(-gradient / (length + slack), -duals[example])
                duals[example] += change
                step = np.float32(sign * change)
                for entry in range(len(own)):
                    weights[own[entry]] += step * spreads[own[entry]] * sizes[entry]
            if epoch == 0 or duals[example] > 0 or gradient < 0.1:
                active[kept] = example
                kept += 1
        left = kept
    return weights


@kernel()
def score_all(bags: Any, features: Any, values: Any, postings: Any, out: Any) -> None:
    """Add each entry's products with every template into its bag's row.

    `postings` is the parts of a CSR matrix with a row for each feature.
    """
    starts, users, weights = postings
    for entry in range(len(features)):
        row, value = out[bags[entry]], values[entry]
        for place in range(
            np.uint64(starts[features[entry]]), np.uint64(starts[features[entry] + 1])
        ):
            row[np.uint32(users[place])] += value * weights[place]
