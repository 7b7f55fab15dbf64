"""Divides a matrix's pieces among the shards, and adds up the shards' answers."""

import itertools
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import numpy as np
import ray
from ray.exceptions import RayError

from nearveil.errors import UnavailableError
from nearveil.lattice.matrix import Keys, Words
from nearveil.lattice.panels import Piece

ANSWER_SECONDS = 15.0
"""How long a shard may be silent before it counts as lost. A dead one is noticed at once."""
SETUP_SECONDS = 180.0

_Item = TypeVar("_Item")
_numbers = itertools.count()


class Living(Generic[_Item]):
    """A collection of weak references. Unlike a WeakSet, any thread may iterate over it."""

    def __init__(self) -> None:
        self._items: list[weakref.ref[_Item]] = []

    def __iter__(self) -> Iterator[_Item]:
        return filter(None, [item() for item in self._items])

    def add(self, item: _Item) -> None:
        self._items = [*map(weakref.ref, [*self, item])]


@dataclass(eq=False)
class ShardHandle:
    """One node's shard, as the broker's process sees it."""

    shard: Any
    failure: RayError | None = None
    """Why the shard was lost. Once this is set, it is never used again."""
    parts: Living["Part"] = field(default_factory=Living)
    dropped: SimpleQueue[int] = field(default_factory=SimpleQueue)
    """Parts to release. The garbage collector adds them, and must not call Ray."""


Call = tuple[ShardHandle, Any]
"""A remote call that has been started, with the shard that will answer it."""


class Part:
    """The pieces of one matrix on one shard. They are freed when this object is collected."""

    def __init__(self, member: ShardHandle, pieces: Sequence[Piece], chosen: list[int]) -> None:
        self.member, self.number = member, next(_numbers)
        self.pieces = [pieces[at] for at in chosen]
        weakref.finalize(self, member.dropped.put, self.number)

    def fill(self, piece: Piece, held: set[bytes]) -> Call:
        digest = piece.entries.digest
        entries = None if digest in held else piece.entries.read()
        return self.member, self.member.shard.fill.remote(self.number, digest, entries)

    def seal(self, rows: int) -> Call:
        tiles = [piece.tiles for piece in self.pieces]
        return self.member, self.member.shard.seal.remote(self.number, tiles, rows)

    def multiply(self, words: Words, keys: Keys, bits: int) -> Call:
        return self.member, self.member.shard.multiply.remote(self.number, words, keys, bits)


class Spread:
    """A matrix on several shards. Calling it multiplies all of its pieces, or raises an error."""

    def __init__(self, pieces: Sequence[Piece], rows: int) -> None:
        self._pieces, self._rows = pieces, rows
        self._parts: list[Part] = []  # replaced and never changed, so calls need no lock
        self.members: list[ShardHandle] = []

    @property
    def ready(self) -> bool:
        return not any(part.member.failure for part in self._parts)

    def __call__(self, words: Words, keys: Keys, bits: int) -> Words:
        # An error raised from within would keep these parts on their nodes as long as it lived.
        with suppress(UnavailableError):
            if self.ready:
                return _product(self._parts, words, keys, bits)
        raise _unavailable()

    def deal(self, members: list[ShardHandle]) -> None:
        """Share the pieces among these shards. The old copies answer until the new are complete."""
        sources = [[*member.parts] for member in members]  # kept alive, for the new parts to share
        held = {
            member: {piece.entries.digest for part in parts for piece in part.pieces}
            for member, parts in zip(members, sources, strict=True)
        }
        shares = _shares(self._pieces, held)
        parts = [Part(member, self._pieces, own) for member, own in shares.items() if own]
        # One piece for each member at a time, so this process never holds more.
        for turn in itertools.zip_longest(*(part.pieces for part in parts)):
            pairs = zip(parts, turn, strict=True)
            answers([p.fill(piece, held[p.member]) for p, piece in pairs if piece], SETUP_SECONDS)
        answers([part.seal(self._rows) for part in parts], SETUP_SECONDS)
        for part in parts:
            part.member.parts.add(part)
        self._parts, self.members = parts, members


def answers(asked: Iterable[Call], seconds: float) -> list[Any]:
    """Wait for the results of these calls. A shard that fails or is late is marked as lost."""
    deadline, results, is_whole = time.monotonic() + seconds, [], True
    for member, call in asked:
        try:
            results.append(ray.get(call, timeout=max(0.1, deadline - time.monotonic())))
        except RayError as error:
            # Its traceback would keep the caller's parts from being released.
            member.failure, is_whole = error.with_traceback(None), False
    if not is_whole:
        raise _unavailable()
    return results


def _product(parts: list[Part], words: Words, keys: Keys, bits: int) -> Words:
    asked = [part.multiply(words, keys, bits) for part in parts]
    sums: Words = np.sum(answers(asked, ANSWER_SECONDS), axis=0, dtype=np.uint32)
    return sums


def _shares(
    pieces: Sequence[Piece], held: dict[ShardHandle, set[bytes]]
) -> dict[ShardHandle, list[int]]:
    """Divide the pieces evenly, and leave each on the shard that has it if there is room."""
    fair = sum(piece.entries.size for piece in pieces) / len(held)
    shares: dict[ShardHandle, list[int]] = {member: [] for member in held}
    loads, homeless = dict.fromkeys(held, 0), []

    def give(member: ShardHandle, at: int) -> None:
        shares[member].append(at)
        loads[member] += pieces[at].entries.size

    # The largest go first, so that the small ones can even out the rest.
    for at, piece in sorted(enumerate(pieces), key=lambda pair: -pair[1].entries.size):
        most = max(0.0, fair - piece.entries.size / 2)
        homes = (m for m in held if piece.entries.digest in held[m] and loads[m] <= most)
        if home := next(homes, None):
            give(home, at)
        else:
            homeless.append(at)
    for at in homeless:
        give(min(held, key=lambda member: (loads[member], len(held[member]))), at)
    return shares


def _unavailable() -> UnavailableError:
    return UnavailableError("a node that held part of the index is lost; try again in a moment")
