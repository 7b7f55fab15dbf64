"""Group unit vectors by average linkage, which needs no number of groups and no seed."""

import numpy as np
from numpy.typing import NDArray


def group(vectors: NDArray[np.float32], least_similarity: float) -> list[list[int]]:
    """The rows of each group. Two groups join while their rows are this alike on average.

    A chain of nearest neighbours finds each pair to join, so the work is quadratic.
    """
    similar = np.asarray(vectors @ vectors.T, np.float64)
    similar = (similar + similar.T) / 2  # a chain could loop on rounding errors
    np.fill_diagonal(similar, -np.inf)
    growing = {row: [row] for row in range(len(vectors))}
    finished: list[list[int]] = []
    chain: list[int] = []
    while growing:
        chain = chain or [next(iter(growing))]
        last = chain[-1]
        nearest = int(similar[last].argmax())
        if similar[last, nearest] < least_similarity:
            finished.append(growing.pop(chain.pop()))
        elif len(chain) > 1 and similar[last, chain[-2]] == similar[last, nearest]:
            chain.pop()
            kept = chain.pop()
            share = len(growing[last]) / (len(growing[last]) + len(growing[kept]))
            similar[kept] = similar[:, kept] = share * similar[last] + (1 - share) * similar[kept]
            growing[kept] += growing.pop(last)
        else:
            chain.append(nearest)
            continue
        similar[:, last] = -np.inf
    return finished
