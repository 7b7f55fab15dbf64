"""The space that items and queries share: its metric, and how vectors are mapped into it.

A user's vector is first *normalised*: centred and scaled (l2, dot), cut to unit length (cosine) or
made binary (jaccard). Routes search among *points*, which are the normalised vectors, folded into
fewer columns if they are wide and sparse.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count, repeat
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.rows import unit_rows
from nearveil.errors import InputError, WrongSpaceError
from nearveil.search.wire.arrays import read_array

Metric = Literal["cosine", "l2", "dot", "jaccard"]
Floats = NDArray[np.float64]


class Space(msgspec.Struct, frozen=True, dict=True):
    metric: Metric
    dimensions: Annotated[int, msgspec.Meta(ge=1, le=limits.SPARSE_DIMENSIONS)]
    width: Annotated[int, msgspec.Meta(ge=1, le=limits.POINT_WIDTH)]
    """The number of columns in a point."""
    scale: Annotated[float, msgspec.Meta(ge=1 / limits.MAGNITUDE, le=4 * limits.MAGNITUDE)] = 1.0
    centre: bytes = b""
    """The float64 vector that is subtracted from every item and query. It may be empty."""
    sketch: bytes = b""
    """An int16 for each dimension: its signed column of a point, from 1, or 0 to drop it."""
    encoder: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,128}\Z")] = ""
    """The fingerprint of the text encoder, if the items were text."""
    tags: tuple[str, ...] = ()
    """The tag of each dimension, if the items were tags. The dimensions past these are spare."""
    names: tuple[str, ...] = ()
    """The name of each dimension, if the items were a table with a column for each."""

    def __post_init__(self) -> None:
        if np.abs(self.origin).max() > limits.MAGNITUDE:
            raise ValueError("the centre is out of range")
        needed = np.abs(self.columns).max() if self.sketch else self.dimensions
        if max(needed, 1) != self.width:
            raise ValueError("the width does not fit the dimensions")
        if self.tags and len(self.tags) + limits.NONZEROS != self.dimensions:
            raise ValueError("the tags do not fit the dimensions")

    @property
    def is_sparse(self) -> bool:
        """Whether true scores need the items' sparse vectors, and not only their points."""
        return bool(self.sketch) or self.metric == "jaccard"

    @cached_property
    def _tag_dimensions(self) -> dict[str, int]:
        return {tag: dimension for dimension, tag in enumerate(self.tags)}

    @cached_property
    def origin(self) -> Floats:
        return read_array(self.centre, "<f8", self.dimensions) if self.centre else np.zeros(1)

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        return read_array(self.sketch, "<i2", self.dimensions).astype(np.int64)

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise WrongSpaceError if the queries have the wrong number of dimensions."""
        if shape[-1] != self.dimensions:
            raise WrongSpaceError(
                f"the query has {shape[-1]:,} dimensions and the index has {self.dimensions:,}; "
                "make queries the way the items were made"
            )

    def vector_of(self, tags: Sequence[str]) -> Floats:
        """Return the vector of a query's folded tags, in the same time for any number of them."""
        self._require_tags()
        padded = [*tags, *[""] * (limits.NONZEROS - len(tags))]
        known = np.fromiter(map(self._tag_dimensions.get, padded, repeat(-1)), np.int64)
        places, vector = np.arange(limits.NONZEROS), np.zeros(self.dimensions)
        spares = len(self.tags) + places
        is_known = (known >= 0) & (places < len(tags))
        vector[spares + is_known * (known - spares)] = places < len(tags)
        return vector

    def _require_tags(self) -> None:
        if not self.tags:
            raise WrongSpaceError(
                "this index was not built from tags; search it by text or vector, "
                "and give several queries to search_each"
            )

    def dimensions_of(self, tags: Iterable[str]) -> list[int]:
        """Return each tag's dimension. An unknown tag takes a spare, and so lowers every score."""
        self._require_tags()
        folded = fold_tags(tags)
        if len(folded) > limits.NONZEROS:
            raise InputError(f"a set has {len(folded):,} tags; the limit is {limits.NONZEROS:,}")
        spares = count(len(self.tags))
        known = self._tag_dimensions
        return sorted(known[tag] if tag in known else next(spares) for tag in folded)

    def normalised(self, vectors: NDArray[Any]) -> NDArray[np.float32]:
        """Normalise dense rows."""
        if self.metric == "jaccard":
            return np.asarray(vectors != 0, np.float32)
        moved = (vectors - self.origin) / self.scale
        if self.metric == "cosine":  # tiny values would vanish when squared
            moved = unit_rows(np.ldexp(moved, -np.frexp(abs(moved).max(axis=1, keepdims=True))[1]))
        return moved.astype(np.float32)

    def query(self, vector: Floats) -> Floats:
        """Check and normalise one query."""
        self.check(vector.shape)
        if not (np.abs(vector) <= limits.MAGNITUDE).all():
            raise InputError(
                f"the query holds NaN, infinity or a value past {limits.MAGNITUDE:g}; replace it"
            )
        if self.metric != "l2" and not vector.any():
            raise InputError(
                f"the query is empty or all zeros, so no item is nearer by {self.metric}"
            )
        with np.errstate(over="ignore"):
            normalised = self.normalised(vector[None])[0].astype(np.float64)
        # Clipped rather than refused: the scale is the broker's, so a refusal would be an oracle.
        return np.clip(normalised, -1e30, 1e30)

    def point(self, query: Floats) -> Floats:
        """Return the point of a normalised query."""
        if self.metric == "jaccard":
            query = unit_rows(query)
        if not self.sketch:
            return query
        folded = np.bincount(abs(self.columns), query * np.sign(self.columns), self.width + 1)
        return np.asarray(folded[1:], np.float64)

    def similarities(self, products: Floats, query_squares: Floats, item_squares: Floats) -> Floats:
        """Return similarities, given products and squared lengths. For l2, -‖q - x‖² / 2."""
        if self.metric == "l2":
            return products - item_squares / 2 - query_squares / 2
        if self.metric == "jaccard":
            return products / np.maximum(query_squares + item_squares - products, 1)
        if self.metric == "cosine":  # float32 leaves the norms a little off one
            return products * _inverse_root(query_squares) * _inverse_root(item_squares)
        return products

    def scores(self, similarities: Floats) -> Floats:
        """Convert similarities to the scores that users see."""
        if self.metric == "l2":
            return 0.0 - np.sqrt(np.maximum(-2 * similarities, 0)) * self.scale
        if self.metric == "dot":
            return similarities * self.scale**2
        return np.clip(similarities, -1, 1)


def in_order(names: Sequence[str], values: Mapping[str, Any]) -> list[Any]:
    """Return named values in the order of the items' columns if those had names too."""
    by_name = {str(name).strip().casefold(): value for name, value in values.items()}
    wanted = [name.casefold() for name in names] or [*by_name]
    if odd := sorted(by_name.keys() ^ set(wanted)):
        raise WrongSpaceError(
            f"the query and the index do not both have the column {odd[0]!r:.60}; "
            "give the query the same columns as the catalogue, or a bare vector"
        )
    return [by_name[name] for name in wanted]


def fold_tags(tags: Iterable[str]) -> set[str]:
    """Return the tags in lower case and without the spaces around them."""
    return {tag.strip().casefold() for tag in tags} - {""}


def squares(rows: NDArray[Any]) -> Floats:
    """Return the squared length of each row."""
    return np.asarray(np.einsum("...i,...i", rows, rows, dtype=np.float64))


def _inverse_root(values: Floats) -> Floats:
    return 1 / np.sqrt(values + (values == 0))
