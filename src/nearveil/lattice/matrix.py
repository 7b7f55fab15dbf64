"""The broker's half of the product: prepare a matrix once, then answer queries."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Blob
from nearveil.core.work import Work, on_threads
from nearveil.errors import MessageError
from nearveil.lattice import noise, sampling
from nearveil.lattice.blocks import Block, blocks_of, fold_tiles, prepare_block
from nearveil.lattice.packing import pack, unpack
from nearveil.lattice.panels import (
    Kept,
    Panel,
    Piece,
    Place,
    check_places,
    largest_row_norm,
    tiled,
    untiled,
)
from nearveil.lattice.product import (
    KEY_BITS,
    KEY_BYTES,
    Product,
    QueryBits,
    VectorsPerKey,
    answer_bits,
    mask_bits,
    masks_size,
    padded,
)
from nearveil.lattice.ring import N, polynomial_count, shifted_copies
from nearveil.lattice.tiles import Tiles

Words = NDArray[np.uint32]
Keys = NDArray[np.uint64]
Multiply = Callable[[Words, Keys, int], Words]
"""Returns M times the top bits of (count, columns) words, plus F times (count, N) keys."""

_MASKS_BYTES = 250_000  # of a matrix of bytes; every client downloads them with the manifest


@dataclass(frozen=True)
class Matrix:
    """An int8 matrix M, as a signed sum of panels, beside its fold F."""

    product: Product
    places: Sequence[Place]
    """Where each panel lies."""
    panels: Sequence[Sequence[Piece]]
    """The pieces of each panel, from top to bottom."""
    folds: Sequence[Piece]
    """The piece of F for each block."""

    @classmethod
    def prepare(
        cls,
        panels: Sequence[Panel],
        rows: int,
        query_bits: QueryBits,
        vectors_per_key: VectorsPerKey,
        work: Work,
    ) -> Self:
        """Prepare the matrix of these panels. Its columns end with those of the last panel."""
        seed = work.draw(f"seed: {work.step}", sampling.SEED_BYTES)
        return cls._folded(_stored(panels), rows, seed, query_bits, vectors_per_key, {}, work)

    def revised(self, panels: Sequence[Panel | Kept], rows: int, work: Work) -> Self:
        """Return the matrix of these panels, reusing the folds of blocks that have not changed."""
        old = self.product
        new = iter(_stored([panel for panel in panels if isinstance(panel, Panel)]))
        stored = [self._moved(panel) if isinstance(panel, Kept) else next(new) for panel in panels]
        masks = unpack(old.answer_masks, mask_bits(old.query_bits), np.uint32)
        blocks = blocks_of((piece for own in self.panels for piece in own), old.rows)
        folds = (fold.entries for fold in self.folds)
        parts = zip(folds, masks.reshape(len(blocks), 2, -1, N), strict=True)
        ready = dict(zip(blocks, parts, strict=True))
        return self._folded(
            stored, rows, old.seed, old.query_bits, old.vectors_per_key, ready, work
        )

    @classmethod
    def of_bytes(cls, columns: NDArray[np.int8], usual_count: int, work: Work) -> Self:
        """Prepare a matrix whose columns are these runs of bytes, which a client can read exactly.

        As many of a request's `usual_count` vectors share a key as the limit on the size of the
        answer masks allows.
        """
        panels, rows = [Panel(columns.T, 0, 0)], padded(*columns.T.shape)[0]
        sharing: VectorsPerKey = max(
            count
            for count in get_args(VectorsPerKey)
            # Two vectors take no more masks than one.
            if count < 2 * usual_count
            and (count <= 2 or masks_size(rows, 24, count) <= _MASKS_BYTES)
        )
        narrow = noise.bytes_are_exact(largest_row_norm(panels), 24, sharing, rows)
        return cls.prepare(panels, rows, 24 if narrow else 32, sharing, work)

    def columns(self) -> NDArray[np.int8]:
        """Return the columns that were given to `of_bytes`, each with its padding."""
        return self.entries(0).T

    def entries(self, number: int) -> NDArray[np.int8]:
        """Return the entries of one panel, with the rows that pad it."""
        parts = [
            untiled(piece.entries.read(), piece.tiles.columns) for piece in self.panels[number]
        ]
        return np.concatenate(parts)[:, : self.places[number].columns]

    def pieces(self) -> list[Piece]:
        """Return every piece that a broker multiplies, of the panels and of the fold."""
        return [*(piece for own in self.panels for piece in own), *self.folds]

    def sections(self, name: str) -> dict[str, Blob]:
        """Return the sections that an index file stores. The manifest holds `product`."""
        sections = {f"{name}/places": Blob.of(msgspec.msgpack.encode(self.places))}
        for number, own in enumerate(self.panels):
            sections |= {f"{name}/panel/{number}/{n}": p.entries for n, p in enumerate(own)}
        return sections | {f"{name}/fold/{n}": fold.entries for n, fold in enumerate(self.folds)}

    @classmethod
    def of(cls, product: Product, name: str, sections: Mapping[str, Blob]) -> Self:
        """Rebuild a matrix from its `sections`. Damaged ones raise KeyError or ValueError."""
        places = msgspec.msgpack.decode(sections[f"{name}/places"].read().data, type=list[Place])
        check_places(places, product.rows, product.columns)

        def pieces(path: str, tiles: Sequence[Tiles]) -> list[Piece]:
            return [Piece(own, sections[f"{name}/{path}/{n}"]) for n, own in enumerate(tiles)]

        panels = [pieces(f"panel/{n}", place.tiles()) for n, place in enumerate(places)]
        return cls(product, places, panels, pieces("fold", fold_tiles(product.rows)))

    def _moved(self, kept: Kept) -> tuple[Place, list[Blob]]:
        rows, columns, *_ = self.places[kept.number]
        blobs = [piece.entries for piece in self.panels[kept.number]]
        return _place(rows, columns, kept), blobs

    @classmethod
    def _folded(
        cls,
        stored: Sequence[tuple[Place, list[Blob]]],
        rows: int,
        seed: bytes,
        query_bits: QueryBits,
        vectors_per_key: VectorsPerKey,
        ready: Mapping[Block, tuple[Blob, Words]],
        work: Work,
    ) -> Self:
        """Fold the blocks of these panels, except those whose fold and masks are in `ready`."""
        places = [place for place, _ in stored]
        columns = max(place.first_column + place.columns for place in places)
        check_places(places, rows, columns)
        panels = [list(map(Piece, place.tiles(), blobs)) for place, blobs in stored]
        blocks = blocks_of((piece for own in panels for piece in own), rows)

        missing = [block for block in blocks if block not in ready]
        drafts = (block.draft(seed, vectors_per_key) for block in missing)
        made = zip(missing, work.map(prepare_block, drafts, len(missing)), strict=True)
        ready = {**ready, **{block: (Blob.of(fold), masks) for block, (fold, masks) in made}}

        masks = pack(np.array([ready[block][1] for block in blocks]), mask_bits(query_bits))
        folds = list(map(Piece, fold_tiles(rows), (ready[block][0] for block in blocks)))
        product = Product(seed, int(rows), columns, query_bits, vectors_per_key, masks)
        return cls(product, places, panels, folds)


def answer(product: Product, multiply: Multiply, request: bytes | memoryview, most: int) -> bytes:
    """Answer up to `most` encrypted vectors, in one pass over memory."""
    count = bisect_left(range(most), len(request), 1, key=product.request_size)
    if len(request) != product.request_size(count):
        raise MessageError(
            f"a request of {len(request):,} bytes is not 1 to {most} encrypted vectors, "
            f"of which one has {product.request_size(1):,} bytes"
        )
    split = len(request) - product.key_count(count) * KEY_BYTES
    bodies = unpack(request[:split], product.query_bits, np.uint32).reshape(count, -1)
    keys = unpack(request[split:], KEY_BITS, np.uint64).reshape(-1, N)
    # The answer is M b - F y. A shifted key is the key of the secret with the same shift.
    negated = shifted_copies(-keys, product.vectors_per_key, count)
    sums = multiply(bodies, negated, product.query_bits)
    return pack(sums, answer_bits(product.query_bits))


def _stored(panels: Sequence[Panel]) -> list[tuple[Place, list[Blob]]]:
    """Return each panel's place, and the entries of its pieces."""
    parts = (p.entries[top : top + N] for p in panels for top in range(0, len(p.entries), N))
    blobs = on_threads(lambda part: Blob.of(tiled(part)), parts)
    places = [_place(padded(*p.entries.shape)[0], p.entries.shape[1], p) for p in panels]
    return [(place, list(islice(blobs, polynomial_count(place.rows)))) for place in places]


def _place(rows: int, columns: int, panel: Panel | Kept) -> Place:
    # Callers' numbers may be NumPy's, which MessagePack cannot write.
    return Place(rows, columns, int(panel.first_column), int(panel.plus), int(panel.minus))
