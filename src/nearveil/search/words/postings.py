"""The postings of a text index, and how a client reads those of its query's rarest words.

A word is known by its *key*, a hash. The manifest lists the common words with their columns, and
every other key names a column by itself, so a client needs no vocabulary.

A column is a run of cells of one width. A cell whose top bit is set starts a word's list, and holds
the low bits of its key. Any other cell is a posting: a weight above a slot. So any bytes are
a valid column, and a cheating broker cannot provoke a reaction by damaging one.
"""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.lattice.product import Product
from nearveil.lattice.query import Cipher
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.space import Floats

KEY_BITS = 55
NAME_BITS = 23
"""The number of low bits of a key that head its list. The 32 bits above choose its column."""
WEIGHT_BITS = 4
FULL_WEIGHT = (1 << WEIGHT_BITS) - 1
RARITY_STEP = 1 / 8
COMMON = np.dtype([("hash", "<u4"), ("column", "<u2"), ("rarity", "u1")])

_QUERY_KEYS = 64
_QUERY_GUESSES = 16
_WHOLE, _CODE, _WORD, _GUESS, _CORRECTION, _NOTHING = range(6)
CORRECTED_WORDS = 3
_RESPELLINGS = 1024  # a word of 18 letters has fewer
_CORRECTION_WEIGHT = 0.7  # an item that has the word as it was typed would rank higher
EXACT_SHARE = 0.35
"""The bonus of an item that has the whole query as one word. It halves the gap to a score of 1."""
_WHOLE_WEIGHT = 3  # an item that has the whole query as one code need not have its parts


class QueryWords(NamedTuple):
    """A query's keys in its order of preference, padded so that all queries take as long."""

    keys: Integers
    kinds: Integers
    respellings: Integers
    """Each row has a word's key, and then the keys of the words that it may be a typo for."""

    @classmethod
    def of(
        cls,
        whole: list[int],
        codes: list[int],
        words: list[int],
        guesses: list[int],
        respellings: Sequence[Integers] = (),
    ) -> Self:
        """Rank the keys of a query.

        Args:
            whole: The query as one word or code, if it looks like one.
            codes: Its punctuated words that hold a digit, each joined up.
            words: Its plain words.
            guesses: Other ways to join them, most of which no item has.
            respellings: Up to `CORRECTED_WORDS` rows for the field of that name.
        """
        kinds = dict.fromkeys(whole + codes[: _QUERY_GUESSES - 1], _CODE)
        kinds |= dict.fromkeys([*dict.fromkeys(words)][: _QUERY_KEYS - 2 * _QUERY_GUESSES], _WORD)
        kinds |= dict.fromkeys(whole, _WHOLE)
        kinds |= {key: _GUESS for key in guesses[:_QUERY_GUESSES] if key not in kinds}
        rows = [*kinds.items(), *[(0, _NOTHING)] * (_QUERY_KEYS - len(kinds))]
        # Random padding takes as long to look up as real keys do. Zeros would be quicker.
        noise = np.frombuffer(os.urandom(8 * CORRECTED_WORDS * _RESPELLINGS), np.uint64)
        padded = (noise >> 64 - KEY_BITS).astype(np.int64).reshape(CORRECTED_WORDS, -1)
        for row, keys in zip(padded, respellings, strict=False):
            row[: len(keys)] = keys[:_RESPELLINGS]
        keys, ranks = np.array(rows, np.int64).T
        return cls(keys, ranks, padded)


class _Asked(NamedTuple):
    """The keys whose lists one search reads."""

    keys: Integers
    kinds: Integers
    typed: Integers
    """For a correction, the key of the word that it corrects. For any other, the key itself."""


NO_WORDS = QueryWords.of([], [], [], [])


class Matches(NamedTuple):
    """A slot and a share for each cell that was read. Cells of other words have a share of 0."""

    slots: Integers
    shares: Floats
    """A slot's entries add up to its BM25 score, as a share of the most that an item could get,
    and `EXACT_SHARE` more if it has the whole query as one word or code.
    """


Matcher = Callable[[], Matches]
"""A function that decodes the fetched columns. A broker may be able to influence its time."""


def rarity_of(holders: Any, items: int) -> Floats:
    """Return BM25's inverse document frequency, given how many items hold each word."""
    return np.log((items + 1) / (np.minimum(holders, items) + 0.5))


def cell_bytes(items: int) -> int:
    return max(NAME_BITS + 1, 1 + WEIGHT_BITS + (items - 1).bit_length() + 7) // 8


def locate(keys: Integers, common: NDArray[np.void], rare_columns: int) -> tuple[Integers, Floats]:
    """Return each key's column, and its rarity if it is a common word or else zero."""
    hashes = (keys >> NAME_BITS).astype(np.uint32)
    entries = common[np.minimum(common["hash"].searchsorted(hashes), len(common) - 1)]
    is_common = entries["hash"] == hashes
    columns = is_common * entries["column"] + ~is_common * (hashes % rare_columns)
    return columns.astype(np.int64), is_common * entries["rarity"] * RARITY_STEP


class Words(msgspec.Struct, frozen=True, dict=True):
    """The manifest's description of the postings."""

    lists: Annotated[int, msgspec.Meta(ge=1, le=limits.WORD_LISTS)]
    """The number of columns that every search reads."""
    common: bytes
    """An entry of the dtype `COMMON` for each common word, sorted by hash."""
    rare_columns: Annotated[int, msgspec.Meta(ge=1)]
    """The number of leading columns that all other words are hashed into."""
    product: Product

    def __post_init__(self) -> None:
        if self.lists * self.product.rows > limits.POSTING_BYTES:
            raise ValueError(f"a search would read over {limits.POSTING_BYTES:,} bytes of postings")
        if self.product.request_size(self.lists) > limits.MESSAGE_BYTES:
            raise ValueError(f"a request would exceed {limits.MESSAGE_BYTES:,} bytes")
        if max(self.rare_columns - 1, int(self.table["column"].max())) >= self.product.columns:
            raise ValueError("the words do not fit their matrix")

    @cached_property
    def table(self) -> NDArray[np.void]:
        return np.frombuffer(self.common, COMMON)

    def round_trip(self) -> tuple[int, int]:
        return self.product.request_size(self.lists), self.product.reply_size(self.lists)


class PostingReader:
    """Reads the postings of one index."""

    def __init__(self, words: Words, items: int) -> None:
        self._words, self._items, self._cipher = words, items, Cipher(words.product)

    def ask(self, channel: Channel, query: QueryWords) -> Callable[[], Matcher]:
        """Ask for the rarest words in the channel's next request.

        Call the result after that round trip. It decrypts the columns in constant time.
        """
        keys, kinds, typed = self._with_corrections(query)
        columns, rarities = locate(keys, self._words.table, self._words.rare_columns)
        worth = rarities + (rarities == 0) * 1e3
        worth -= (kinds == _CORRECTION) * 1e2 + (kinds == _NOTHING) * 2e3
        best = np.argsort(-worth, kind="stable")[: self._words.lists]
        contents = channel.attach(self._cipher, columns[best])
        asked = _Asked(keys[best], kinds[best], typed[best])
        return lambda: partial(self._matches, asked, rarities[best], contents())

    def hardest(self) -> Matcher:
        """Return a matcher of random columns, which are the slowest, to set the client's pace."""
        lists, rows = self._words.lists, self._words.product.rows
        noise = np.frombuffer(os.urandom(lists * rows), np.uint8).reshape(lists, rows)
        asked = _Asked(*np.ones((3, lists), np.int64))
        return partial(self._matches, asked, np.ones(lists), noise)

    def _with_corrections(self, query: QueryWords) -> _Asked:
        """Add, for each word that is not a common one, the commonest word that is one typo away.

        Only its postings can show that a word is in no item, so a search reads both lists.
        """
        _, rarities = locate(query.respellings, self._words.table, self._words.rare_columns)
        rows, best = np.arange(len(rarities)), (rarities + (rarities == 0) * 1e3).argmin(axis=1)
        keys = query.respellings[rows, best]
        is_new = (keys[:, None] != query.keys).all(axis=1)
        is_offered = (rarities[:, 0] == 0) & (rarities[rows, best] > 0) & is_new
        return _Asked(
            np.append(query.keys, keys),
            np.append(query.kinds, _NOTHING + is_offered * (_CORRECTION - _NOTHING)),
            np.append(query.keys, query.respellings[:, 0]),
        )

    def _matches(self, asked: _Asked, rarities: Floats, contents: NDArray[np.uint8]) -> Matches:
        width = cell_bytes(self._items)
        octets = contents[:, : contents.shape[1] // width * width].reshape(len(contents), -1, width)
        cells = octets.astype(np.int64) @ (1 << 8 * np.arange(width, dtype=np.int64))
        slot_bits = 8 * width - 1 - WEIGHT_BITS
        starts_list, weights = cells >> 8 * width - 1, cells >> slot_bits & FULL_WEIGHT
        heads = np.maximum.accumulate(starts_list * np.arange(cells.shape[1]), axis=1)
        differences = np.take_along_axis(cells, heads, 1) ^ asked.keys[:, None]
        is_asked = (differences % (1 << NAME_BITS) == 0) & (asked.kinds != _NOTHING)[:, None]
        weights *= is_asked & (starts_list == 0)

        holders = (weights > 0).sum(axis=1)
        rarities = rarities + (rarities == 0) * rarity_of(np.maximum(holders, 1), self._items)
        # A word that no item has lowers every share, unless it may be part of a code that one has.
        has_code = ((asked.kinds <= _CODE) & (holders > 0)).any()
        rarities *= (holders > 0) | ((asked.kinds == _WORD) & ~has_code)
        rarities *= 1 + (_WHOLE_WEIGHT - 1) * (asked.kinds == _WHOLE)
        # A correction takes the place of its word if no item has that word, and else is ignored.
        is_correction = asked.kinds == _CORRECTION
        corrects = (asked.typed[:, None] == asked.keys) & (holders == 0) & (holders > 0)[:, None]
        rarities *= (corrects.any(axis=1) | ~is_correction) & ~corrects.any(axis=0)
        earned = rarities * (1 + (_CORRECTION_WEIGHT - 1) * is_correction)
        shares = weights * (earned / (FULL_WEIGHT * rarities.sum() + 1e-9))[:, None]
        # The same for all that have it, so their order stays, however long their texts are.
        shares += EXACT_SHARE * ((weights > 0) & (asked.kinds == _WHOLE)[:, None])
        return Matches((cells % (1 << slot_bits) % self._items).ravel(), shares.ravel())
