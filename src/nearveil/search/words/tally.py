"""Counts the words of each item. An update counts only the items that changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog.codes import codes_in
from nearveil.catalog.records import whole_texts
from nearveil.core.work import Progress
from nearveil.search.fitting.records import unpack
from nearveil.search.fitting.source import Source, Tally
from nearveil.search.wire.arrays import Integers
from nearveil.search.words.tokens import identifier_words, item_words, keys_of

_BATCH = 4096
_MOST_REPEATS = 255


def tally_of(source: Source, rows: Integers, codes: Sequence[str], progress: Progress) -> Tally:
    """Count the words of these items. `codes` names the fields that count as a whole."""
    assert source.texts is not None
    numbers: dict[str, int] = defaultdict(count().__next__)
    uses, sizes, lengths = [np.empty(0, np.int32)], [0], []
    for start in range(0, len(rows), _BATCH):
        batch, words = rows[start : start + _BATCH], []
        identifiers = _identifiers(source, batch, codes)
        for text, own in zip(whole_texts(source.texts[batch]), identifiers, strict=True):
            written, spellings = item_words(text)
            spellings += [word for one in own for word in identifier_words(one)]
            words += written + spellings
            sizes.append(len(written) + len(spellings))
            lengths.append(len(written))
        uses.append(np.fromiter(map(numbers.__getitem__, words), np.int32, len(words)))
        progress("Counting words", start + len(batch), len(rows))
    keys, places = np.unique(keys_of(numbers), return_inverse=True)
    columns = places.astype(np.int32)[np.concatenate(uses)]
    parts = np.ones(len(columns), np.int32), columns, np.cumsum(sizes)
    counts = sparse.csr_array(parts, (len(rows), len(keys)))
    counts.sum_duplicates()
    counts.data = np.minimum(counts.data, _MOST_REPEATS).astype(np.uint8)
    return Tally(keys, _narrowed(counts, counts.indices, len(keys)), np.array(lengths, np.uint32))


def revised_tally(
    old: Tally, source: Source, same_item: Integers, codes: Sequence[str], progress: Progress
) -> Tally:
    """Update a tally. `same_item` gives each item's old row, or -1 if it is new or changed."""
    is_new = same_item < 0
    kept = Tally(old.keys, old.counts[same_item[~is_new]], old.lengths[same_item[~is_new]])
    new = tally_of(source, np.flatnonzero(is_new), codes, progress)
    in_use = np.bincount(kept.counts.indices, minlength=len(old.keys)) > 0
    keys = np.sort(np.append(old.keys[in_use], new.keys), kind="stable")  # merges two sorted runs
    keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
    parts = [
        _narrowed(one.counts, np.take(keys.searchsorted(one.keys), one.counts.indices), len(keys))
        for one in (kept, new)
    ]
    order = np.argsort(is_new, kind="stable").argsort()
    counts = sparse.vstack(parts, format="csr")[order]
    return Tally(keys, counts, np.append(kept.lengths, new.lengths)[order])


def is_same_tally(old: Tally, new: Tally) -> bool:
    return (
        np.array_equal(old.keys, new.keys)
        and np.array_equal(old.lengths, new.lengths)
        and not (old.counts != new.counts).nnz
    )


def _narrowed(counts: sparse.csr_array, columns: Integers, width: int) -> sparse.csr_array:
    """Move the counts to other columns, with 32-bit indices if they fit."""
    index = sparse.get_index_dtype(maxval=max(counts.nnz, width))
    parts = counts.data, columns.astype(index), counts.indptr.astype(index)
    return sparse.csr_array(parts, (counts.shape[0], width))


def _identifiers(source: Source, rows: Integers, codes: Sequence[str]) -> Iterator[list[str]]:
    """Yield each item's codes. They come from the records, so hidden fields cannot be searched."""
    fields, records = source.recipe.fields, source.records[rows]
    names = [name for name in codes if name != "id"]
    by_id = "id" in codes or records["id"].dtype != pl.Int64
    for key, packed in zip(records["id"], records["record"], strict=True):
        record = unpack(packed, fields) if names else {}
        yield [*codes_in(record, names), *[str(key)] * by_id]
