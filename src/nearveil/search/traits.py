"""What a client knows of every item before it fetches any: enough to filter and to choose.

Traits are part of the manifest, so using them costs no traffic that a broker could notice.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import WrongSpaceError
from nearveil.search.arrays import Integers, read_array
from nearveil.search.conditions import Condition, spellings

Mask = NDArray[np.bool_]
Spelling = Callable[[str], str]


def marks_of(ids: Iterable[str | int]) -> NDArray[np.uint16]:
    """A short hash of each id. Unlike a slot, it outlives updates and rebuilds."""
    return np.array([zlib.crc32(str(key).encode()) & 0xFFFF for key in ids], "<u2")


class Trait(msgspec.Struct, frozen=True, dict=True):
    values: tuple[tuple[str, ...], ...]
    """What each code stands for; code 0 is a blank. Empty where only sameness matters."""
    count: Annotated[int, msgspec.Meta(ge=1)]
    packed: bytes
    """The zlib stream of each slot's uint32 code, as four planes of bytes, lowest first."""

    @classmethod
    def of(cls, values: Sequence[tuple[str, ...]], codes: NDArray[np.integer]) -> "Trait":
        planes = codes.astype("<u4").reshape(-1, 1).view(np.uint8).T
        return cls(tuple(values), len(codes), zlib.compress(planes.tobytes()))

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        try:
            planes = zlib.decompressobj().decompress(self.packed, 4 * self.count)
        except zlib.error:
            raise ValueError("a trait cannot be decompressed") from None
        codes = read_array(planes, "u1", 4, self.count).T.copy().view("<i4").ravel()
        if codes.min() < 0 or (self.values and codes.max() >= len(self.values)):
            raise ValueError("a trait's code has no value")
        return codes

    def matches(self, wanted: Iterable[str], spelling: Spelling = str) -> Mask:
        """Which codes stand for any of these values. A blank has the value "".

        The broker chooses the values, so the work must not depend on which are wanted.
        """
        if spelling not in self._lookups:
            cells = [own or ("",) for own in self.values]
            known: dict[str, int] = {}
            members = [known.setdefault(spelling(v), len(known)) for own in cells for v in own]
            owners = np.repeat(np.arange(len(cells)), list(map(len, cells)))
            self._lookups[spelling] = known, np.array(members, np.intp), owners
        numbers, flat, owners = self._lookups[spelling]
        is_wanted = np.zeros(len(numbers) + 1)
        is_wanted[[numbers.get(value, -1) for value in wanted]] = 1
        return np.bincount(owners, is_wanted[flat]) > 0

    @cached_property
    def _lookups(self) -> dict[Spelling, tuple[dict[str, int], NDArray[np.intp], NDArray[np.intp]]]:
        return {}


class Traits(msgspec.Struct, frozen=True, dict=True):
    count: Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
    """Of slots."""
    fields: dict[str, Trait] = {}
    distinct: str | None = None
    """The field of which a search returns each value once, unless it asks otherwise."""
    terms: dict[str, Trait] = {}
    """Of ads, whichever of "advertiser", "bid", "start" and "end" the catalogue has."""
    marks: bytes = b""
    """Uint16 for each slot, or nothing if the index cannot serve ads."""

    def __post_init__(self) -> None:
        traits = [*self.fields.values(), *self.terms.values()]
        if self.count * len(traits) > limits.TRAIT_CELLS or len(traits) > limits.TRAITS:
            raise ValueError(
                f"there are over {limits.TRAITS} traits, or {limits.TRAIT_CELLS:,} in all the items"
            )
        if any(trait.count != self.count or not len(trait.codes) for trait in traits):
            raise ValueError("a trait does not fit the items")
        if len(self.marks) not in (0, 2 * self.count):
            raise ValueError("the marks do not fit the items")
        if not all(term.values for term in self.terms.values()):
            raise ValueError("a term has no values")
        if self.distinct is not None and self.distinct not in self.fields:
            raise ValueError("the distinct field is missing")

    def allowed(self, where: Sequence[Condition]) -> Mask:
        """Which slots meet the conditions. Values wanted of one field are alternatives."""
        given: dict[tuple[str, bool], list[str]] = defaultdict(list)
        for one in where:
            given[self._name(one.field, "--filter"), one.wanted] += spellings(one.value) or [""]
        mask = np.ones(self.count, np.bool_)
        for name, trait in self.fields.items():  # used or not, so that the time tells nothing
            if trait.values:
                required = trait.matches(given[name, True]) | (not given[name, True])
                mask &= (required & ~trait.matches(given[name, False])).take(trait.codes)
        return mask

    def marked(self, ids: Iterable[str | int]) -> Mask:
        """Which slots hold these ids. Each id also marks one in 65,536 of the others."""
        if not self.marks:
            return np.zeros(self.count, np.bool_)
        is_marked = np.zeros(1 << 16, np.bool_)
        is_marked[marks_of(ids)] = True
        return is_marked.take(np.frombuffer(self.marks, "<u2"))

    def terms_at(self, slot: int) -> dict[str, str]:
        own = {
            name: term.values[term.codes[slot % self.count]] for name, term in self.terms.items()
        }
        return {name: values[0] for name, values in own.items() if values}

    def kinds(self, distinct: str | bool) -> NDArray[np.int32]:
        """Codes for `kinds_of`: of a named field, of the index's own (True), or of none (False)."""
        name = self._name(distinct, "--distinct") if isinstance(distinct, str) else self.distinct
        return self.fields[name].codes if distinct and name else np.zeros(1, np.int32)

    def _name(self, field: str, flag: str) -> str:
        usable = [n for n, trait in self.fields.items() if trait.values or flag == "--distinct"]
        for name in usable:
            if _plain(name) == _plain(field):
                return name
        known = f"it has {', '.join(usable):.200}" if usable else "it has none"
        raise WrongSpaceError(
            f"the index was not built with {flag} {field!s:.80} ({known}); build it with that"
        )


def kinds_of(slots: Integers, codes: NDArray[np.int32]) -> Integers:
    """Equal for slots of which only one may be a hit. A blank is a kind of its own."""
    own = at_slots(codes, slots)
    return own + (own == 0) * ~slots


def at_slots(values: NDArray[Any], slots: Integers) -> NDArray[Any]:
    """Look up slots, which a broker may have put out of range. One value stands for all."""
    return values[np.minimum(slots, len(values) - 1)]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, str(name).casefold().removeprefix("g:"))) or name
