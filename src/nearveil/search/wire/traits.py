"""Traits: the fields whose value the manifest holds for every item.

A client filters and chooses items by their traits before it fetches any record. That takes no
request, so the broker cannot see a filter. A trait stores a small integer, the *code*, for each
slot, and a table of the values that each code means.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain, repeat
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import WrongSpaceError
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.conditions import (
    Condition,
    LongList,
    Range,
    Rule,
    conditions_in,
)
from nearveil.search.wire.pace import Pace, rehearsed
from nearveil.search.wire.quantities import Quantity
from nearveil.search.wire.scale import Scale
from nearveil.search.wire.spelling import (
    MAY_LIST,
    names_in,
    near_spellings,
    parts_of,
    paths_to,
)

Mask = NDArray[np.bool_]
Spelling = Callable[[str], str]

_EXCLUDED = 1
"""The flag of an unwanted value. Each clause has one of the bits above it."""
_REMARKS = 5
_REHEARSED_VALUES = 128
_UNCACHED_VALUES = 1 << 19


def marks_of(ids: Iterable[str | int]) -> NDArray[np.uint16]:
    """Return a 16-bit hash of each id. An item keeps this mark when an update moves it."""
    return np.array([zlib.crc32(str(key).encode()) & 0xFFFF for key in ids], "<u2")


class _Members:
    """The values of every code, numbered and laid out so that one pass can test all the codes."""

    def __init__(self, cells: Sequence[Sequence[str]]) -> None:
        self.numbers: dict[str, int] = {}
        numbers, cells = self.numbers, [own or ("",) for own in cells]
        flat = [numbers.setdefault(value, len(numbers)) for own in cells for value in own]
        sizes = np.fromiter(map(len, cells), np.intp, len(cells))
        self._flat, self._starts = np.array(flat, np.intp), sizes.cumsum() - sizes

    def flags(self, of_values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return, for each code, the union of its values' flags. The time is the same for any."""
        return np.bitwise_or.reduceat(of_values.take(self._flat), self._starts)


class Trait(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """One field's value for every slot."""

    values: tuple[tuple[str, ...], ...]
    """The spellings of each code; code 0 is a blank. A field that is only distinct has none."""
    count: Annotated[int, msgspec.Meta(ge=1)]
    packed: bytes
    """The zlib stream of each slot's uint32 code, as four planes of bytes, lowest first."""
    scale: Scale | None = None
    """Each code's number, if the field has ranges. Codes past `values` have no text."""

    @classmethod
    def of(
        cls,
        values: Sequence[tuple[str, ...]],
        codes: NDArray[np.integer],
        scale: Scale | None = None,
    ) -> "Trait":
        planes = codes.astype("<u4").reshape(-1, 1).view(np.uint8).T
        return cls(tuple(values), len(codes), zlib.compress(planes.tobytes()), scale)

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        try:
            planes = zlib.decompressobj().decompress(self.packed, 4 * self.count)
        except zlib.error:
            raise ValueError("a trait cannot be decompressed") from None
        codes = read_array(planes, "u1", 4, self.count).T.copy().view("<i4").ravel()
        known = len(self.scale.unpacked[0]) if self.scale else len(self.values)
        if codes.min() < 0 or known < len(self.values) or (known and codes.max() >= known):
            raise ValueError("a trait's code has no value")
        return codes

    @property
    def table_size(self) -> int:
        """The number of texts and numbers among which a filter's values are looked up."""
        return len(self._lists[0].numbers) + (self.scale.count if self.scale else 0)

    def matches(self, wanted: Iterable[str], spelling: Spelling = str) -> Mask:
        """Return which codes equal any of these values. No value is split into a list."""
        if spelling not in self._spelled:
            self._spelled[spelling] = _Members([[*map(spelling, own)] for own in self.values])
        members = self._spelled[spelling]
        flags = np.zeros(len(members.numbers) + 1, np.int64)
        flags[[members.numbers.get(value, -1) for value in wanted]] = 1
        return members.flags(flags) > 0

    def passes(self, where: Sequence[Rule], pace: Pace | None = None) -> Mask:
        """Return which codes meet these rules. A trait that has no scale ignores ranges.

        The work that grows with the number of rules is charged to `pace`.
        """
        members, _ = self._lists
        count = len(self.scale.searchable[0]) if self.scale else len(self.values)
        # Writing every page now keeps the cost of scattered flags from showing later.
        value_flags = np.full(len(members.numbers) + 1, 0, np.int64)
        code_flags = np.full(count, 0, np.int64)
        with (pace or Pace(0)).spending():
            required = self._flag(where, value_flags, code_flags)
            ranges = [one for one in where if isinstance(one, Range)]
            bounds = self.scale.bounds(ranges) if self.scale else None
        code_flags[: len(self.values)] = members.flags(value_flags)
        passing: Mask = np.equal(code_flags, required)
        return passing & self.scale.within(*bounds) if self.scale and bounds else passing

    def missing(self, condition: Condition) -> Iterator[tuple[str, Container[str]]]:
        """Yield each value of a condition that no item has, with the values that items do have."""
        known, reading = self._lists[0].numbers, condition.reading
        if not any(spelling in known for spelling in reading.whole):
            for value in self._values_of(condition):
                if value not in known and not self._codes_of(reading.quantities.get(value)):
                    yield value, known

    def _flag(self, where: Sequence[Rule], value_flags: Integers, code_flags: Integers) -> int:
        """Set each condition's flag on its values, and return the flags that are required."""
        known, required = self._lists[0].numbers, 0
        of_values, of_codes = (
            value_flags.data.cast("B").cast("q"),
            code_flags.data.cast("B").cast("q"),
        )
        for one in where:
            if isinstance(one, Range):
                continue
            flag = 2 << one.clause if one.wanted else _EXCLUDED
            required |= flag & ~_EXCLUDED
            if isinstance(one, LongList):
                value_flags[np.fromiter(map(known.get, one.texts, repeat(-1)), np.intp)] |= flag
                if self.scale and self._has_bare_numbers:
                    code_flags[self.scale.codes_of_plain(one.numbers, len(self.values))] |= flag
                continue
            # An item may have the whole text too, with its quotes or brackets.
            for spelling in one.reading.whole:
                of_values[known.get(spelling, -1)] |= flag
            for value in self._values_of(one):
                of_values[known.get(value, -1)] |= flag
                for code in self._codes_of(one.reading.quantities.get(value)):
                    of_codes[code] |= flag
        return required

    @cached_property
    def _has_bare_numbers(self) -> bool:
        return self.scale is not None and self.scale.count > len(self.values)

    def _values_of(self, one: Condition) -> Sequence[str]:
        """In a field of fractions, "12,50" is one number, and must not match "12,99" by its 12."""
        (whole, members, is_quantity, _), (_, names) = one.reading, self._lists
        is_one_number = is_quantity and self.scale and self.scale.has_fractions
        if is_one_number and (self._has_bare_numbers or (one.wanted and whole[0] in names)):
            return whole[:1]
        values = [value for member in members for value in member.values(one.wanted, names)]
        return values or whole[:1]

    def _codes_of(self, quantity: Quantity | None) -> list[int]:
        """Return the code under which this quantity is stored as a bare number, if it has one."""
        if quantity and self.scale and self._has_bare_numbers:
            return self.scale.codes_of(quantity, len(self.values))
        return []

    @cached_property
    def _spelled(self) -> dict[Spelling, _Members]:
        return {}

    @cached_property
    def _lists(self) -> tuple[_Members, Container[str]]:
        """Every value that each code may list, and the set of those that are certainly values."""
        if not MAY_LIST.search("".join(chain.from_iterable(self.values))):
            members = _Members(self.values)
            return members, members.numbers
        names, cells = set(chain.from_iterable(self.values)), []
        for own in self.values:
            sure = [name for text in own if MAY_LIST.search(text) for name in names_in(text)]
            parts = [*chain.from_iterable(map(parts_of, sure))]
            sure += [path for name in sure if ">" in name for path in paths_to(name)]
            parts += [path for part in parts if ">" in part for path in paths_to(part)]
            names.update(sure)
            cells.append((*own, *sure, *parts))
        return _Members(cells), names


class Traits(msgspec.Struct, frozen=True, dict=True):
    """All the traits of an index."""

    count: Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
    """The number of slots."""
    fields: dict[str, Trait] = {}
    distinct: str | None = None
    """By default, a search returns only one hit for each value of this field."""
    terms: dict[str, Trait] = {}
    """The public terms of the ads. `Hit.terms` lists their names."""
    marks: bytes = b""
    """The uint16 mark of each slot's id. It is empty if the index cannot serve ads."""

    def __post_init__(self) -> None:
        traits = [*self.fields.values(), *self.terms.values()]
        if self.count * len(traits) > limits.TRAIT_CELLS or len(traits) > limits.TRAITS:
            raise ValueError(
                f"there are over {limits.TRAITS} traits, or {limits.TRAIT_CELLS:,} in all the items"
            )
        if sum(trait.scale.count for trait in traits if trait.scale) > limits.TRAIT_NUMBERS:
            raise ValueError(f"the traits have over {limits.TRAIT_NUMBERS:,} distinct numbers")
        if any(trait.count != self.count or not len(trait.codes) for trait in traits):
            raise ValueError("a trait does not fit the items")
        if len(self.marks) not in (0, 2 * self.count):
            raise ValueError("the marks do not fit the items")
        if not all(term.values and not term.scale for term in self.terms.values()):
            raise ValueError("a term has no values")
        if self.distinct is not None and self.distinct not in self.fields:
            raise ValueError("the distinct field is missing")
        self._usable  # noqa: B018  (done now, so that long names slow every search alike)

    def filter_pace(self) -> Pace | None:
        """Return the time budget for applying any filter, or None if no field is a filter."""
        if not (sizes := [trait.table_size for trait in self.fields.values() if trait.values]):
            return None
        # Lookups take up to twice as long in tables that outgrow the processor's cache.
        return Pace(longest_filter_seconds() * (1 + min(sum(sizes) / _UNCACHED_VALUES, 1)))

    def allowed(self, where: Sequence[Rule], pace: Pace | None = None) -> Mask:
        """Return which slots meet the rules, or raise WrongSpaceError if a rule does not suit.

        The work that grows with the number of rules is charged to `pace`.
        """
        with (pace or Pace(0)).spending():
            given = self._by_field(where)
        mask = np.ones(self.count, np.bool_)
        for name, trait in self.fields.items():  # used or not, so that the time tells nothing
            if trait.values:
                mask &= trait.passes(given[name], pace).take(trait.codes)
        return mask

    def unmatched(self, where: Sequence[Rule]) -> list[str]:
        """Return a warning for each of the first few values that no item has.

        Call it after the last request, with rules that `allowed` has accepted. A broker cannot make
        it slow, and the warnings quote none of the broker's text.
        """
        missing = {
            (one.field, value): known
            for one in conditions_in(where)
            for value, known in self.fields[self._name(one.field, "--filter")].missing(one)
        }
        first_few = enumerate([*missing.items()][:_REMARKS])
        return [_remark(*key, known, suggests=not number) for number, (key, known) in first_few]

    def marked(self, ids: Iterable[str | int]) -> Mask:
        """Return which slots have these ids' marks. Each id matches 1 in 65,536 others too."""
        if not self.marks:
            return np.zeros(self.count, np.bool_)
        is_marked = np.zeros(1 << 16, np.bool_)
        is_marked[marks_of(ids)] = True
        return is_marked.take(np.frombuffer(self.marks, "<u2"))

    def by_mark(self, factors: Mapping[int, float]) -> NDArray[np.float64]:
        """Return, for each slot, the factor that is given for its mark, or else 1."""
        table = np.ones(1 << 16)
        known = {mark: factor for mark, factor in factors.items() if 0 <= mark < len(table)}
        table[[*known]] = [*known.values()]
        return table.take(np.frombuffer(self.marks or bytes(2 * self.count), "<u2"))

    def terms_at(self, slot: int) -> dict[str, str]:
        own = {
            name: term.values[term.codes[slot % self.count]] for name, term in self.terms.items()
        }
        return {name: values[0] for name, values in own.items() if values}

    def kinds(self, distinct: str | bool) -> NDArray[np.int32]:
        """Return the codes for `kinds_of` of the distinct field.

        `distinct` is a field's name, True for the index's own distinct field, or False for none.
        """
        name = self._name(distinct, "--distinct") if isinstance(distinct, str) else self.distinct
        return self.fields[name].codes if distinct and name else np.zeros(1, np.int32)

    def _by_field(self, where: Sequence[Rule]) -> dict[str, list[Rule]]:
        given: dict[str, list[Rule]] = defaultdict(list)
        name_of = cache(lambda field: self._name(field, "--filter"))
        for one in where:
            given[name := name_of(one.field)].append(one)
            if isinstance(one, Range):
                _check_range(self.fields[name], one)
        return given

    def _name(self, field: str, flag: str) -> str:
        names, known = self._usable[flag]
        if (name := names.get(_plain(field))) is not None:
            return name
        keyword = "distinct=" if flag == "--distinct" else "filters="
        raise WrongSpaceError(
            f"the index was not built with {flag} {field!s:.80} (it has {known or 'none'}); "
            f"use one of its fields, or build it again with that option ({keyword} in Python)"
        )

    @cached_property
    def _usable(self) -> dict[str, tuple[dict[str, str], str]]:
        """For --filter and --distinct, the usable fields by plain name, and a list for errors."""
        filters = [name for name, trait in self.fields.items() if trait.values]
        return {
            flag: ({_plain(name): name for name in names[::-1]}, ", ".join(names)[:200])
            for flag, names in (("--filter", filters), ("--distinct", [*self.fields]))
        }


@cache
def longest_filter_seconds() -> float:
    """Return how long the longest filter takes to apply here, judging by a part of one.

    Numbers are the slowest values, since each is looked up both as a text and as a number.
    A value of a `LongList` takes under a fifth as long, so five times as many are allowed.
    """
    numbers = np.arange(_REHEARSED_VALUES, dtype=np.float64)
    scale = Scale.of([""], np.ones(len(numbers)), np.array([numbers, numbers]))
    traits = Traits(1, {"field": Trait.of([()], np.zeros(1, np.int64), scale)})
    where = [Condition("field", str(number)) for number in range(_REHEARSED_VALUES)]
    traits.allowed(where)  # reads the values, which a search does before its first request
    # An interruption would be multiplied too, so this is rehearsed more often than other work.
    seconds = min(rehearsed(lambda: traits.allowed(where)) for _ in range(2))
    return seconds * limits.FILTER_VALUES / _REHEARSED_VALUES


def kinds_of(slots: Integers, codes: NDArray[np.int32]) -> Integers:
    """Return a number for each slot. Of slots with equal numbers, only one may be a hit.

    Slots whose field is blank all get different numbers.
    """
    own = at_slots(codes, slots)
    return own + (own == 0) * ~slots


def at_slots(values: NDArray[Any], slots: Integers) -> NDArray[Any]:
    """Return each slot's value. A slot past the end gets the last, so one value serves all."""
    return values[np.minimum(slots, len(values) - 1)]


def _check_range(trait: Trait, wanted: Range) -> None:
    if not trait.scale:
        raise WrongSpaceError(
            f"the field {wanted.field!r:.80} has no ranges, since its values could not be read as "
            "numbers, prices or dates; filter it with = or !=, or fix them and build again"
        )
    trait.scale.check(wanted)


def _remark(field: str, value: str, known: Container[str], suggests: bool) -> str:
    """Only one value gets a suggestion, since a broker could time the search for many."""
    close = [spelling for spelling in near_spellings(value * suggests) if spelling in known]
    if close:
        advice = f"did you mean {close[0]!r}?"
    elif value.startswith(("<", ">")):
        advice = f"for a range, write {str(field)[:80] + value[:80]!r} as text, or use $lt and $gt."
    elif any(part in known for part in parts_of(value)):
        advice = "if that is a list, write it with commas and no spaces after them."
    else:
        advice = "check its spelling."
    return f"No item has the value {value[:80]!r} in the field {str(field)[:80]!r}; {advice}"


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, str(name).casefold().removeprefix("g:"))) or name
