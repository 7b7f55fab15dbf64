"""The last step of the `hilbert` and `lsh` routes: retrieve a window of each list, and rank them.

A window is a column of bytes with a fixed layout, and any bytes are a valid window. That matters:
a client that stopped at a damaged one would show a cheating broker which it had asked for.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.lattice.product import Product
from nearveil.lattice.query import Cipher
from nearveil.search.wire.arrays import Candidates, Integers
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.route import Scorer
from nearveil.search.wire.space import Floats, Space, squares
from nearveil.search.wire.steps import Steps

WINDOWS = "windows"
_NARROW = 32  # up to this many dimensions, 16-bit codes are cheap and close items need them

Lists = Annotated[int, msgspec.Meta(ge=1, le=limits.LISTS)]


def window_layout(space: Space, size: int, entries: int) -> np.dtype[np.void]:
    """Return a window's dtype.

    Dense items are rounded offsets from an anchor item, and sparse items are stored exactly.
    """
    fields: list[tuple[str, str, Any]] = [("slots", "<u4", (size,))]
    if not space.is_sparse:
        fields += [("steps", "<f4", (size,)), ("anchor", "<f4", (space.width,))]
        return np.dtype(
            [*fields, ("codes", "<i2" if space.width <= _NARROW else "i1", (size, space.width))]
        )
    index = "<u2" if space.dimensions <= 1 << 16 else "<u4"
    fields += [("counts", "<u2", (size,)), ("dimensions", index, (entries,))]
    return np.dtype(
        fields if space.metric == "jaccard" else [*fields, ("values", "<f4", (entries,))]
    )


def score(space: Space, windows: NDArray[np.void], query: Floats) -> tuple[Integers, Floats]:
    """Return the slots in these windows, repeats included, and their similarities."""
    measure = _measure_sparse if space.is_sparse else _measure_dense
    products, item_squares = measure(space, windows, query)
    similarities = space.similarities(products, squares(query), item_squares)
    return windows["slots"].ravel().astype(np.int64), similarities


class Windows(msgspec.Struct, frozen=True, dict=True):
    lists: Lists
    """The number of windows that a search reads."""
    size: Annotated[int, msgspec.Meta(ge=1)]
    """The number of items in a window."""
    entries: Annotated[int, msgspec.Meta(ge=0, le=limits.MESSAGE_BYTES)]
    """The most nonzero values that a window of sparse items can hold."""
    product: Product

    def __post_init__(self) -> None:
        if self.lists * self.size > limits.WINDOW_ITEMS:
            raise ValueError(f"a search would read more than {limits.WINDOW_ITEMS:,} items")

    @cached_property
    def _cipher(self) -> Cipher:
        return Cipher(self.product)

    def round_trip(self) -> tuple[int, int]:
        return self.product.request_size(self.lists), self.product.reply_size(self.lists)

    def check(self, space: Space, columns: int) -> None:
        """Raise ValueError unless the matrix holds this many windows."""
        height = window_layout(space, self.size, self.entries).itemsize
        if height > self.product.rows or not 1 <= columns <= self.product.columns:
            raise ValueError("the windows do not fit their matrix")
        if max(self.round_trip()) > limits.MESSAGE_BYTES:
            raise ValueError(f"the windows of a search exceed {limits.MESSAGE_BYTES:,} bytes")

    def read(self, channel: Channel, columns: Integers) -> Steps[NDArray[np.uint8]]:
        """Fetch the windows in these columns, one of each list."""
        return channel.retrieve(WINDOWS, self._cipher, columns)

    def scorer(
        self, space: Space, queries: Floats, contents: Sequence[NDArray[np.uint8]]
    ) -> Scorer:
        """Score each query against the windows that were read for it."""
        layout = window_layout(space, self.size, self.entries)
        windows = [np.frombuffer(own[:, : layout.itemsize].tobytes(), layout) for own in contents]

        def score_all() -> Candidates:
            found = [score(space, *pair) for pair in zip(windows, queries, strict=True)]
            slots, similarities = map(np.array, zip(*found, strict=True))
            return Candidates(slots, similarities)

        return score_all

    def hardest(self, space: Space, items: int, queries: Floats) -> Scorer:
        """Return a scorer of random windows, which are the slowest, to set the client's pace."""
        layout = window_layout(space, self.size, self.entries)
        noise = np.frombuffer(bytearray(os.urandom(self.lists * layout.itemsize)), np.uint8)
        windows = noise.view(layout)
        windows["slots"] %= items
        if space.is_sparse:
            windows["dimensions"] = windows["dimensions"].astype(np.int64) % space.dimensions
            windows["counts"] %= min(2 * self.entries // self.size + 1, 0xFFFF)
        return self.scorer(space, queries, [noise.reshape(self.lists, -1)] * len(queries))


def _finite(values: NDArray[np.float32]) -> Floats:
    """Replace NaN and infinity with zero, in a time that does not depend on the values."""
    return (values.view(np.uint32) * np.isfinite(values)).view(np.float32).astype(np.float64)


def _measure_dense(space: Space, windows: NDArray[np.void], query: Floats) -> tuple[Floats, Floats]:
    items = _finite(windows["steps"])[..., None] * windows["codes"]
    items += _finite(windows["anchor"])[:, None]
    return np.einsum("wij,j->wi", items, query).ravel(), squares(items).ravel()


def _measure_sparse(
    space: Space, windows: NDArray[np.void], query: Floats
) -> tuple[Floats, Floats]:
    dimensions = np.minimum(windows["dimensions"], space.dimensions - 1)
    values = np.ones(dimensions.shape) if space.metric == "jaccard" else _finite(windows["values"])
    ends = np.cumsum(windows["counts"], axis=1, dtype=np.int64)
    size, places = ends.shape[1], np.arange(dimensions.shape[1], dtype=np.int64)
    owners = [np.searchsorted(row, places, side="right") for row in ends]  # padding goes to `size`

    def totals(terms: Floats) -> Floats:
        pairs = zip(owners, terms, strict=True)
        return np.concatenate([np.bincount(owner, row, size + 1)[:size] for owner, row in pairs])

    return totals(values * query[dimensions]), totals(values**2)
