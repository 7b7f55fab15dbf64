"""Lays out the words' postings in the columns of a matrix.

Rare words fall into the first columns by their hash, and leave room there. Common words then go
to the emptiest columns, longest first. A list that is too long keeps its heaviest postings.
A filter may want the very items that a cut loses, so an index that has filters cuts fewer lists.
"""

import heapq
import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.core.work import Work
from nearveil.lattice.matrix import Matrix
from nearveil.lattice.product import TILE_ROWS
from nearveil.lattice.ring import N
from nearveil.search.fitting.source import Tally
from nearveil.search.wire.arrays import Integers
from nearveil.search.words.postings import (
    COMMON,
    FULL_WEIGHT,
    NAME_BITS,
    RARITY_STEP,
    WEIGHT_BITS,
    Words,
    cell_bytes,
    locate,
    rarity_of,
)

_LISTS = 5
_SATURATION, _LENGTH_WEIGHT = 0.9, 0.4  # BM25's k1 and b
_LONGEST = 4  # times the mean length; a word of a far longer text would count for nothing
_LEAST_ROWS = 768
_ROW_COST = 0.33  # a row is half the bytes of a column, but also lets lists be longer
_LEAST_BLOCK = 0.4  # a block that is less full is not worth its masks, or its time in each update
_COMMON_SHARE = 1 / 24  # of a column; a longer list would make the hashed columns uneven
_RARE_FILL = 0.6
_CUT_DISCOUNT = 0.4  # of the heaviest weight that a list lost
_FILTERED_ROWS = 2 * N  # under filters, a list of up to so many bytes is kept whole
_MOST_COLUMNS = 1 << 16
_SCATTER = np.uint32(2_654_435_761)  # Knuth's multiplier


def build_words(
    tally: Tally, slots: Integers, is_filtered: bool, work: Work
) -> tuple[Words, Matrix]:
    """Return the manifest's description of the postings, and their matrix."""
    items, width, lists = len(slots), cell_bytes(len(slots)), _weighted(tally, slots)
    holders = np.diff(lists.indptr).astype(np.int64)
    rows, longest = _rows(holders, width), width * (1 + int(holders.max(initial=0)))
    keeps_whole = is_filtered and rows < _FILTERED_ROWS
    if keeps_whole:
        rows = max(rows, min(TILE_ROWS * math.ceil(longest / TILE_ROWS), _FILTERED_ROWS))
    height = rows // width
    sizes = 1 + np.minimum(holders, height - 1)
    is_common = holders > _COMMON_SHARE * height
    rare_cells = sizes[~is_common].sum()
    needed = max(math.ceil(sizes.sum() / height), math.ceil(rare_cells / (_RARE_FILL * height)), 1)
    count = min(needed, _MOST_COLUMNS)
    rare_columns = min(max(math.ceil(rare_cells / (_RARE_FILL * height)), 1), count)

    hashes = tally.keys >> NAME_BITS
    loads = np.bincount(hashes[~is_common] % rare_columns, sizes[~is_common], count)
    common = np.zeros(max(is_common.sum(), 1), COMMON)  # a blank entry stands for an empty list
    if is_common.any():
        placed = _spread(sizes[is_common], loads, height if keeps_whole else math.inf)
        common["hash"], common["column"] = hashes[is_common], placed
        count = max(count, int(placed.max()) + 1)
        common["rarity"] = np.ceil(rarity_of(holders[is_common], items) / RARITY_STEP)

    columns, _ = locate(tally.keys, common, rare_columns)
    cells = _cells(tally.keys, lists, columns, sizes, (count, height), width)
    octets = cells.view(np.int8).reshape(count, height, -1)[..., :width].reshape(count, -1)
    matrix = Matrix.of_bytes(octets, _LISTS, work.called("Preparing the words"))
    return Words(_LISTS, common.tobytes(), rare_columns, matrix.product), matrix


def _weighted(tally: Tally, slots: Integers) -> sparse.csc_array:
    """Return each word's slots and their BM25 weights, without the factor for the word's rarity."""
    counts, lengths = tally.counts[slots], tally.lengths[slots] / max(tally.lengths.mean(), 1)
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths.clip(max=_LONGEST))
    weights = counts.data / (counts.data + damping.astype("f4").repeat(np.diff(counts.indptr)))
    counts.data = np.rint(FULL_WEIGHT * weights).clip(1).astype(np.uint8)
    return counts.tocsc()


def _rows(holders: Integers, width: int) -> int:
    """Return the column height, in bytes, at which reading a column costs least."""
    rows = _LEAST_ROWS
    for _ in range(3):
        total = width * (1 + np.minimum(holders, rows // width)).sum()
        rows = max(_LEAST_ROWS, TILE_ROWS * round(math.sqrt(total / _ROW_COST) / TILE_ROWS))
    if rows > N and rows % N < _LEAST_BLOCK * N:
        rows -= rows % N
    return min(rows, limits.POSTING_BYTES // limits.WORD_LISTS)


def _spread(sizes: Integers, loads: NDArray[np.number], most: float) -> Integers:
    """Put each list in the emptiest column, or in a new one if that would exceed `most` cells."""
    emptiest = sorted((load, column) for column, load in enumerate(loads.tolist()))
    columns = np.empty(len(sizes), np.int64)
    for number in np.argsort(-sizes, kind="stable").tolist():
        if emptiest[0][0] + sizes[number] > most and len(emptiest) < _MOST_COLUMNS:
            heapq.heappush(emptiest, (0, len(emptiest)))
        load, column = emptiest[0]
        columns[number] = column
        heapq.heapreplace(emptiest, (load + int(sizes[number]), column))
    return columns


def _cells(
    keys: Integers,
    lists: sparse.csc_array,
    columns: Integers,
    sizes: Integers,
    shape: tuple[int, int],
    width: int,
) -> NDArray[np.int64]:
    """Return the matrix's cells. A column's longest list is last, so only that list is cut."""
    order = np.lexsort((sizes, columns))
    before = np.cumsum(sizes[order]) - sizes[order]
    tops = np.empty_like(before)
    tops[order] = before - before[columns[order].searchsorted(columns[order])]
    kept = (np.minimum(sizes, shape[1] - tops) - 1).clip(0)

    slot_bits = 8 * width - 1 - WEIGHT_BITS
    postings = lists.data.astype(np.int64) << slot_bits | lists.indices
    for word in np.flatnonzero(kept < np.diff(lists.indptr)).tolist():
        own = postings[lists.indptr[word] : lists.indptr[word + 1]]
        # Ties are broken by a hash, since neighbouring slots hold items that are alike.
        own[:] = own[np.argsort(own.astype(np.uint32) * _SCATTER - (own >> slot_bits << 32))]
        # An item that is not on a cut list may still have the word, so being on it is worth less.
        own -= int(_CUT_DISCOUNT * (own[kept[word]] >> slot_bits)) << slot_bits

    cells, heads = np.zeros(math.prod(shape), "<i8"), columns * shape[1] + tops
    cells[heads[kept > 0]] = 1 << 8 * width - 1 | keys[kept > 0] % (1 << NAME_BITS)
    ranks = np.arange(kept.sum()) - (np.cumsum(kept) - kept).repeat(kept)
    cells[(heads + 1).repeat(kept) + ranks] = postings[lists.indptr[:-1].repeat(kept) + ranks]
    return cells.reshape(shape)
