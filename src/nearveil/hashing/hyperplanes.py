"""Hashes for the angle between vectors (Charikar, 2002): one bit for each random hyperplane."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearveil.core.checks import whole_number
from nearveil.core.rows import InputRows, product_blocks
from nearveil.errors import InputError
from nearveil.hashing.seeds import SeedLike, random_stream, random_vectors
from nearveil.hashing.transformer import Transformer

_ROUNDING = 1e-6
"""A cosine that was computed in float32 may exceed 1 by this much."""


@dataclass(eq=False)
class HyperplaneHash(Transformer):
    """Maps each row to an `n_bits` bucket number in each table, as uint64 (rows, n_tables).

    A bit is 1 where x.normal > 0, and a table's first hyperplane gives its highest bit. The
    hyperplanes pass through the origin, so centre data that lies to one side of it.

    `fit` reads only the number of features, and sets `normals_`, shaped (tables, bits, features).
    """

    n_bits: int = 10
    _: KW_ONLY
    n_tables: int = 1
    random_state: SeedLike = None

    def _fit(self, rows: InputRows) -> None:
        bits = whole_number("n_bits", self.n_bits, high=64)
        tables = whole_number("n_tables", self.n_tables)
        draw = random_stream(self.random_state).standard_normal
        self.normals_ = random_vectors(draw, tables * bits, rows.shape[1]).reshape(tables, bits, -1)

    def _transform(self, rows: InputRows) -> NDArray[np.uint64]:
        tables, bits, features = self.normals_.shape
        place_values = np.uint64(1) << np.arange(bits, dtype=np.uint64)[::-1]
        buckets = np.empty((rows.shape[0], tables), np.uint64)
        for block, heights in product_blocks(rows, self.normals_.reshape(-1, features)):
            buckets[block] = (heights > 0).reshape(-1, tables, bits) @ place_values
        return buckets


def hyperplane_collision_probability(
    cosine: ArrayLike, *, n_bits: int = 1, n_tables: int = 1
) -> NDArray[np.float64]:
    """Return the chance that two vectors with this cosine share a bucket in at least one table."""
    cosines = np.asarray(cosine, np.float64)
    if not (np.abs(cosines) <= 1 + _ROUNDING).all():
        raise InputError("a cosine is NaN or outside -1 to 1; divide by both vectors' lengths")
    same_side = 1 - np.arccos(np.clip(cosines, -1, 1)) / np.pi
    same_bucket = same_side ** whole_number("n_bits", n_bits)
    return 1 - (1 - same_bucket) ** whole_number("n_tables", n_tables)
