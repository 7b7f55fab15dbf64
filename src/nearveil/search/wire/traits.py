"""What a client knows of every item before it fetches any: enough to filter and to choose.

Traits are part of the manifest, so using them costs no traffic that a broker could notice.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import WrongSpaceError
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.conditions import Condition, Range, Rule
from nearveil.search.wire.quantities import bare_quantity, read_quantity
from nearveil.search.wire.scale import Scale
from nearveil.search.wire.spelling import (
    MAY_LIST,
    meanings,
    names_in,
    near_spellings,
    parts_of,
    paths_to,
    spellings,
)

Mask = NDArray[np.bool_]
Spelling = Callable[[str], str]

_EXCLUDED = 1
"""The flag of an unwanted value. Each clause has one of the bits above it."""
_REMARKS = 5


def marks_of(ids: Iterable[str | int]) -> NDArray[np.uint16]:
    """A short hash of each id. Unlike a slot, it outlives updates and rebuilds."""
    return np.array([zlib.crc32(str(key).encode()) & 0xFFFF for key in ids], "<u2")


class _Members:
    """The values that each code stands for, laid out so that one pass can test every code."""

    def __init__(self, cells: Sequence[Sequence[str]]) -> None:
        self.numbers: dict[str, int] = {}
        numbers, cells = self.numbers, [own or ("",) for own in cells]
        flat = [numbers.setdefault(value, len(numbers)) for own in cells for value in own]
        sizes = np.fromiter(map(len, cells), np.intp, len(cells))
        self._flat, self._starts = np.array(flat, np.intp), sizes.cumsum() - sizes

    def flags(self, of_values: Mapping[str, int]) -> NDArray[np.int64]:
        """For each code, the union of its values' flags. A blank has the value "".

        The broker chooses the values, so the work must not depend on which are flagged.
        """
        flags = np.zeros(len(self.numbers) + 1, np.int64)
        flags[[self.numbers.get(value, -1) for value in of_values]] = [*of_values.values()]
        return np.bitwise_or.reduceat(flags.take(self._flat), self._starts)


class Trait(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    values: tuple[tuple[str, ...], ...]
    """What each code stands for; code 0 is a blank. Empty where only sameness matters."""
    count: Annotated[int, msgspec.Meta(ge=1)]
    packed: bytes
    """The zlib stream of each slot's uint32 code, as four planes of bytes, lowest first."""
    scale: Scale | None = None
    """Each code's number, if the field has ranges. Codes past `values` are numbers alone."""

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

    def matches(self, wanted: Iterable[str], spelling: Spelling = str) -> Mask:
        """Which codes stand for any of these whole values."""
        if spelling not in self._spelled:
            self._spelled[spelling] = _Members([[*map(spelling, own)] for own in self.values])
        return self._spelled[spelling].flags(dict.fromkeys(wanted, 1)) > 0

    def passes(self, where: Sequence[Rule]) -> Mask:
        """Which codes meet these rules on the trait. Without a scale, ranges are ignored."""
        members, names = self._lists
        flags: dict[str, int] = defaultdict(int)
        code_flags = np.zeros(self.scale.count if self.scale else len(self.values), np.int64)
        required = 0
        for one in (one for one in where if isinstance(one, Condition)):
            flag = 2 << one.clause if one.wanted else _EXCLUDED
            required |= flag & ~_EXCLUDED
            for alike in self._meanings(one, names):
                for spelling in alike:
                    flags[spelling] |= flag
                for code in self._numbered(alike[0]):
                    code_flags[code] |= flag
        code_flags[: len(self.values)] = members.flags(flags)
        passing: Mask = np.equal(code_flags, required)
        if self.scale:
            passing &= self.scale.within([one for one in where if isinstance(one, Range)])
        return passing

    def missing(self, condition: Condition) -> Iterator[tuple[str, Container[str]]]:
        """Each value of a condition that no item has, with the values that items do have."""
        members, names = self._lists
        listed = self._meanings(condition, names)
        if not any(other in members.numbers for _, *others in listed for other in others):
            for value, *_ in listed:
                if value not in members.numbers and not self._numbered(value):
                    yield value, members.numbers

    @property
    def _has_bare_numbers(self) -> bool:
        return self.scale is not None and self.scale.count > len(self.values)

    def _meanings(self, one: Condition, names: Container[str]) -> list[tuple[str, ...]]:
        """In a field of fractions, "12,50" is one number, and must not match "12,99" by its 12."""
        is_one_number = read_quantity(one.value) and self.scale and self.scale.has_fractions
        whole = spellings(one.value) if is_one_number else ()
        if whole and (self._has_bare_numbers or (one.wanted and whole[0] in names)):
            return [whole]
        return meanings(one.value, one.wanted, names)

    def _numbered(self, text: str) -> list[int]:
        """The code that stands for this value by its number alone, if there is one."""
        if self.scale and self._has_bare_numbers and (quantity := bare_quantity(text)):
            return self.scale.codes_of(quantity, len(self.values))
        return []

    @cached_property
    def _spelled(self) -> dict[Spelling, _Members]:
        return {}

    @cached_property
    def _lists(self) -> tuple[_Members, Container[str]]:
        """Each code with whatever its texts may list, and the names that they surely hold."""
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
    count: Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
    """The number of slots."""
    fields: dict[str, Trait] = {}
    distinct: str | None = None
    """The field of which a search returns each value once, unless it asks otherwise."""
    terms: dict[str, Trait] = {}
    """The ads' public terms, of which `Hit.terms` has the list."""
    marks: bytes = b""
    """Uint16 for each slot, or nothing if the index cannot serve ads."""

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
        self._usable  # noqa: B018  (the broker chooses the names, so only this may wait for them)

    def check(self, where: Sequence[Rule]) -> None:
        """Raise WrongSpaceError for a rule that does not suit the index."""
        for one in where:
            name = self._name(one.field, "--filter")
            if isinstance(one, Range):
                _check_range(self.fields[name], one)

    def allowed(self, where: Sequence[Rule]) -> Mask:
        """Which slots meet the rules. They must have passed `check`."""
        given: dict[str, list[Rule]] = defaultdict(list)
        for one in where:
            given[self._name(one.field, "--filter")].append(one)
        mask = np.ones(self.count, np.bool_)
        for name, trait in self.fields.items():  # used or not, so that the time tells nothing
            if trait.values:
                mask &= trait.passes(given[name]).take(trait.codes)
        return mask

    def unmatched(self, where: Sequence[Rule]) -> list[str]:
        """A sentence for each of the first few values that no item has.

        Call it after the last request, with conditions that `allowed` has accepted. The broker
        cannot stretch its work, and none of the broker's text is quoted.
        """
        missing = {
            (one.field, value): known
            for one in where
            if isinstance(one, Condition)
            for value, known in self.fields[self._name(one.field, "--filter")].missing(one)
        }
        first_few = enumerate([*missing.items()][:_REMARKS])
        return [_remark(*key, known, suggests=not number) for number, (key, known) in first_few]

    def marked(self, ids: Iterable[str | int]) -> Mask:
        """Which slots hold these ids. Each id also marks one in 65,536 of the others."""
        if not self.marks:
            return np.zeros(self.count, np.bool_)
        is_marked = np.zeros(1 << 16, np.bool_)
        is_marked[marks_of(ids)] = True
        return is_marked.take(np.frombuffer(self.marks, "<u2"))

    def by_mark(self, factors: Mapping[int, float]) -> NDArray[np.float64]:
        """For each slot, the factor that its mark is given, or 1."""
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
        """Codes for `kinds_of`: of a named field, of the index's own (True), or of none (False)."""
        name = self._name(distinct, "--distinct") if isinstance(distinct, str) else self.distinct
        return self.fields[name].codes if distinct and name else np.zeros(1, np.int32)

    def _name(self, field: str, flag: str) -> str:
        names, known = self._usable[flag]
        if (name := names.get(_plain(field))) is not None:
            return name
        keyword = "distinct=" if flag == "--distinct" else "filters="
        raise WrongSpaceError(
            f"the index was not built with {flag} {field!s:.80} (it has {known or 'none'}); "
            f"build it with that, which is {keyword} in Python"
        )

    @cached_property
    def _usable(self) -> dict[str, tuple[dict[str, str], str]]:
        """For each flag, the fields by their plain names, and a short list of them."""
        filters = [name for name, trait in self.fields.items() if trait.values]
        return {
            flag: ({_plain(name): name for name in names[::-1]}, ", ".join(names)[:200])
            for flag, names in (("--filter", filters), ("--distinct", [*self.fields]))
        }


def kinds_of(slots: Integers, codes: NDArray[np.int32]) -> Integers:
    """Equal for slots of which only one may be a hit. A blank is a kind of its own."""
    own = at_slots(codes, slots)
    return own + (own == 0) * ~slots


def at_slots(values: NDArray[Any], slots: Integers) -> NDArray[Any]:
    """Look up slots, which a broker may have put out of range. One value stands for all."""
    return values[np.minimum(slots, len(values) - 1)]


def _check_range(trait: Trait, wanted: Range) -> None:
    if not trait.scale:
        raise WrongSpaceError(
            f"the field {wanted.field!r:.80} has no ranges, since its values could not be read as "
            "numbers, prices or dates; filter it with = or !=, or mend them and build again"
        )
    trait.scale.check(wanted)


def _remark(field: str, value: str, known: Container[str], suggests: bool) -> str:
    """Only one value gets a suggestion, since a broker could time the search for many."""
    close = [spelling for spelling in near_spellings(value * suggests) if spelling in known]
    if close:
        advice = f"did you mean {close[0]!r}?"
    elif any(part in known for part in parts_of(value)):
        advice = "if that is a list, write it with commas and no spaces after them."
    else:
        advice = "check its spelling."
    return f"No item has the value {value[:80]!r} in the field {str(field)[:80]!r}; {advice}"


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, str(name).casefold().removeprefix("g:"))) or name
