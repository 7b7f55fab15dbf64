"""Parses the filters that users write, as texts or as dicts with operators."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError
from nearveil.search.wire.quantities import Quantity, bare_quantity, read_quantity
from nearveil.search.wire.spelling import QUOTED, Member, members_of, spellings

Where = str | Mapping[str, Any] | Iterable["str | Rule"] | None

CLAUSES = 62
"""The most $eq and $in operators in one filter, since each takes a bit of an int64 of flags.

A filter may have as many ranges.
"""

_LONG_LIST = 128  # fewer values are quicker one at a time

_OPERATORS = {"$eq": True, "$in": True, "$ne": False, "$nin": False}
_CONDITION = re.compile(r"([^=]*[^\s=!<>~])\s*(!?)==?(.*)", re.DOTALL)
_COMPARISONS = {"$lt": "<", "$lte": "<=", "$gt": ">", "$gte": ">="}
_RANGE = re.compile(r"([^=<>]*[^\s=!<>~])\s*([<>]=?)([^=<>]*)")
_ANOTHER_CONDITION = re.compile(r"[,;|][\w .:-]+(!?=|[<>]=|[<>] ?\W?\d[\d.-]*( ?\w{3})?($|[,;|]))")
_PIECE = re.compile(r"""(?:(?<![^=,;|:\[{(])\s*"(?:[^"\\]|\\.)*"|[^;])+""")
# "Kitchen > Tea" is a path in a list of values, and "price > 5" is a rule.
_STARTS_A_RULE = re.compile(r"""\s*(\{|[^=<>"',|]+([=<]|>\s*([^\w\s]|\d|[A-Za-z]{3} ?\d)))""")
_OPERATOR_AS_TEXT = re.compile(r"""\s*\{\s*["']?\$""")


class Reading(NamedTuple):
    """All that can be worked out from a filter's value before the manifest is known."""

    whole: tuple[str, ...]
    """The spellings of the value as a whole."""
    members: list[Member]
    is_quantity: bool
    """Whether the whole value reads as a number, a price or a date."""
    quantities: dict[str, Quantity]
    """The quantity of each text here that an index may have stored as a number."""


@dataclass(frozen=True)
class Condition:
    """Requires or excludes a value of a field."""

    field: str
    value: object
    wanted: bool = True
    clause: int = 0
    """Within one clause, a field's wanted values are alternatives. Every clause must hold."""

    @cached_property
    def reading(self) -> Reading:
        whole, members = spellings(self.value) or ("",), members_of(self.value)
        texts = {whole[0], *(text for name, parts in members for text in (name, *parts))}
        quantities = {text: quantity for text in texts if (quantity := bare_quantity(text))}
        return Reading(whole, members, bool(read_quantity(self.value)), quantities)

    @property
    def size(self) -> int:
        """The number of values that it names."""
        return sum(len(member.parts) or 1 for member in self.reading.members) or 1

    @property
    def plain_values(self) -> list[str]:
        """The values that it names, if they mean the same in every index and have no unit."""
        whole, members, is_quantity, quantities = self.reading
        values = [member.name for member in members] or [whole[0]]
        is_plain = (
            all(parts == (name,) for name, parts in members)
            and (not is_quantity or values == [whole[0]])
            and not any(quantity.unit for quantity in quantities.values())
        )
        return values if is_plain else []


@dataclass(frozen=True, eq=False)
class LongList:
    """Many plain conditions on one field, such as a block-list, which are looked up together."""

    field: str
    wanted: bool
    clause: int
    conditions: list[Condition]
    texts: list[str]
    numbers: NDArray[np.float64]
    """The values that an index may have stored as numbers, in rising order."""

    @classmethod
    def of(cls, field: str, wanted: bool, clause: int, conditions: list[Condition]) -> "LongList":
        texts, numbers = set[str](), set[float]()
        for one in conditions:
            values, quantities = one.plain_values, one.reading.quantities
            texts.update(one.reading.whole, values)
            numbers.update(quantities[value].number for value in values if value in quantities)
        return cls(field, wanted, clause, conditions, [*texts], np.array(sorted(numbers)))

    @property
    def size(self) -> int:
        return sum(one.size for one in self.conditions)


@dataclass(frozen=True)
class Range:
    """Requires a number, price or date from `low` to `high`, both included."""

    field: str
    low: float
    high: float
    unit: str


Rule = Condition | LongList | Range


def parse_where(where: Where) -> list[Rule]:
    """Parse a text such as "size=M; price<50", a dict, a dict as JSON, or a list of those."""
    conditions: list[Rule] = []
    clause = 0
    given = [] if where is None else _listed(where)
    for rule in (rule for one in given for rule in _separate(one)):
        if isinstance(rule, str) and rule.lstrip().startswith("{"):
            rule = _from_json(rule)
        if not isinstance(rule, Mapping):
            conditions.append(_condition(rule))
            continue
        for field, operator, values in _clauses(rule):
            if operator in _COMPARISONS:
                conditions.append(_range(field, _COMPARISONS[operator], *values))
                continue
            clause += (wanted := _OPERATORS[operator])
            conditions += [Condition(field, value, wanted, clause) for value in values]
    if len(conditions) <= limits.LISTED_VALUES + CLAUSES:
        conditions = _with_long_lists(conditions)
    _check_size(conditions)
    return conditions


def conditions_in(rules: Iterable[Rule]) -> Iterator[Condition]:
    """Yield every condition of a filter, including those in its long lists."""
    for one in rules:
        if not isinstance(one, Range):
            yield from one.conditions if isinstance(one, LongList) else [one]


def _with_long_lists(rules: list[Rule]) -> list[Rule]:
    """Gather plain conditions. This reads every value, which must precede the first request."""
    others: list[Rule] = []
    groups: dict[tuple[str, bool, int], list[Condition]] = defaultdict(list)
    for one in rules:
        if isinstance(one, Condition) and one.plain_values:
            groups[one.field, one.wanted, one.clause].append(one)
        else:
            others.append(one)
    gathered: list[Rule] = []
    for key, group in groups.items():
        is_long = sum(one.size for one in group) >= _LONG_LIST
        gathered += [LongList.of(*key, group)] if is_long else group
    return gathered + others


def _check_size(rules: list[Rule]) -> None:
    conditions = [one for one in rules if not isinstance(one, Range)]
    ranges = len(rules) - len(conditions)
    if ranges > CLAUSES or not all(0 <= one.clause <= CLAUSES for one in conditions):
        raise InputError(f"a filter has over {CLAUSES} requirements; list alternatives with $in")
    most, weight = limits.LISTED_VALUES, limits.LISTED_VALUES // limits.FILTER_VALUES
    sizes = (one.size * (1 if isinstance(one, LongList) else weight) for one in conditions)
    if len(conditions) > most or sum(sizes) > most:
        raise InputError(
            f"a filter names too many values: the limit is {most:,} ids or names, or "
            f"{limits.FILTER_VALUES:,} prices, dates or texts that could be lists; "
            "filter by a field that groups those values, or split the search"
        )


def _separate(given: Any) -> list[Any]:
    """Split a text at each semicolon that comes before a rule, and not at those within a list."""
    if not isinstance(given, str):
        return [given]
    rules: list[str] = []
    for piece in filter(str.strip, _PIECE.findall(given)):
        if rules and not _STARTS_A_RULE.match(piece):
            rules[-1] += f";{piece}"
        else:
            rules.append(piece)
    return rules or [given]


def _is_nested(value: object) -> bool:
    is_single = isinstance(value, str) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_single


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if _is_nested(values) and not isinstance(values, Mapping | bytes) else [values]
    )


def _from_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InputError(
            f"the filter {text!r:.80} is not JSON; write FIELD=VALUE, FIELD!=VALUE, "
            'or an object such as {"color": {"$ne": "Black"}}'
        ) from None


def _clauses(rules: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
    """Yield each field and operator of a dict, with the operator's values."""
    for field, given in rules.items():
        if field == "$and":
            inner = _listed(given)
            if not inner or not all(isinstance(rule, Mapping) for rule in inner):
                raise InputError("$and takes a list of dicts; give one or more")
            yield from (clause for rule in inner for clause in _clauses(rule))
        elif str(field).startswith("$"):
            raise _unknown_operator(field)
        elif str(field).rstrip().endswith(tuple("!<>=")):  # a field's name ignores punctuation
            raise InputError(
                f"the filter's key {field!r:.80} ends with an operator; "
                'put that under the field, as in {"color": {"$ne": "Black"}}'
            )
        else:
            operators = given if isinstance(given, Mapping) and given else {"$in": given}
            for operator, operand in operators.items():
                yield field, operator, _operands(field, operator, operand)


def _operands(field: str, operator: str, operand: Any) -> list[Any]:
    if operator not in _OPERATORS and operator not in _COMPARISONS:
        raise _unknown_operator(operator)
    values = _listed(operand) if operator in ("$in", "$nin") else [operand]
    if not values and operator == "$in":
        raise InputError("a filter lists no values, so nothing could match; give one or more")
    for value in values:
        if _is_nested(value) or callable(value):
            raise InputError(
                f"the filter on {field!s:.80} has a {type(value).__name__} where one value "
                "belongs; give a text or a number, or a flat list of them to $in or $nin"
            )
    return values


def _unknown_operator(name: object) -> InputError:
    return InputError(
        f"a filter cannot have {name!r:.40} there; give a field $eq, $ne, $in, $nin, $lt, $lte, "
        "$gt or $gte, join fields with $and, and name a nested field with dots"
    )


def _range(field: str, comparison: str, limit: object) -> Range:
    if not (quantity := read_quantity(limit)):
        raise InputError(
            f"the filter on {field!s:.80} compares with {limit!r:.40}, which is not plainly a "
            "number, a price or a date; write it as 1299.50, 1299.50 EUR or 2027-12-31"
        )
    first, unit, span = quantity
    last = math.nextafter(first + span, -math.inf) if span else first
    low = {">": math.nextafter(last, math.inf), ">=": first}.get(comparison, -math.inf)
    high = {"<": math.nextafter(first, -math.inf), "<=": last}.get(comparison, math.inf)
    return Range(field, low, high, unit)


def _condition(text: object) -> Rule:
    if isinstance(text, Rule):
        return text
    if isinstance(text, str) and (parts := _RANGE.fullmatch(text)):
        return _range(parts[1].strip(), parts[2], parts[3].strip())
    if not isinstance(text, str) or not (parts := _CONDITION.fullmatch(text)):
        raise InputError(
            f"the filter {text!r:.80} is not FIELD=VALUE, FIELD!=VALUE or a range such as "
            "price<50; write a range with two ends as price>=10; price<50"
        )
    if _OPERATOR_AS_TEXT.match(parts[3]):
        raise InputError(
            f"the filter {text!r:.80} has an operator as its value; write FIELD!=VALUE, "
            'or the whole filter as JSON, such as {"color": {"$ne": "Black"}}'
        )
    if _ANOTHER_CONDITION.search(QUOTED.sub("", parts[3])):
        raise InputError(
            f"the filter {text!r:.80} seems to hold two rules; put a semicolon between them, "
            "or put the value in double quotes"
        )
    return Condition(parts[1].strip(), parts[3], not parts[2])
