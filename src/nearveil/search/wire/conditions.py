"""Filters as users write them: as texts, or as dicts with operators."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from nearveil.errors import InputError
from nearveil.search.wire.spelling import QUOTED

Where = str | Mapping[str, Any] | Iterable["str | Condition"] | None

CLAUSES = 62
"""The most operators that one filter may require values with. Each takes a bit of a word."""

_OPERATORS = {"$eq": True, "$in": True, "$ne": False, "$nin": False}
_CONDITION = re.compile(r"([^=]*[^\s=!<>~])\s*(!?)==?(.*)", re.DOTALL)
_ANOTHER_CONDITION = re.compile(r"[,;|][\w :-]+!?=")
_OPERATOR_AS_TEXT = re.compile(r"""\s*\{\s*["']?\$""")


@dataclass(frozen=True)
class Condition:
    field: str
    value: object
    wanted: bool = True
    clause: int = 0
    """The values wanted of one field are alternatives within a clause. Every clause must hold."""


def parse_where(where: Where) -> list[Condition]:
    """Read "FIELD=VALUE", "FIELD!=VALUE", a list of those, or a dict, which may be JSON text."""
    conditions: list[Condition] = []
    clause = 0
    for rule in [] if where is None else _listed(where):
        if isinstance(rule, str) and rule.lstrip().startswith("{"):
            rule = _from_json(rule)
        if not isinstance(rule, Mapping):
            conditions.append(_condition(rule))
            continue
        for field, values, wanted in _clauses(rule):
            clause += wanted
            conditions += [Condition(field, value, wanted, clause) for value in values]
    if not all(0 <= one.clause <= CLAUSES for one in conditions):
        raise InputError(f"a filter has over {CLAUSES} requirements; list alternatives with $in")
    return conditions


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


def _clauses(rules: Mapping[str, Any]) -> Iterator[tuple[str, list[Any], bool]]:
    """Each field and operator of a dict, as the field, its values and whether they are wanted."""
    for field, given in rules.items():
        if field == "$and":
            inner = _listed(given)
            if not inner or not all(isinstance(rule, Mapping) for rule in inner):
                raise InputError("$and takes a list of dicts; give one or more")
            yield from (clause for rule in inner for clause in _clauses(rule))
        elif str(field).startswith("$"):
            raise _unknown_operator(field)
        else:
            operators = given if isinstance(given, Mapping) and given else {"$in": given}
            for operator, operand in operators.items():
                yield field, _operands(field, operator, operand), _OPERATORS[operator]


def _operands(field: str, operator: str, operand: Any) -> list[Any]:
    if operator not in _OPERATORS:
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
        f"a filter cannot have {name!r:.40} there; give a field $eq, $ne, $in or $nin, and join "
        "fields with $and. For a range, give the catalogue a column of bands"
    )


def _condition(text: object) -> Condition:
    if isinstance(text, Condition):
        return text
    if not isinstance(text, str) or not (parts := _CONDITION.fullmatch(text)):
        raise InputError(
            f"the filter {text!r:.80} is not FIELD=VALUE or FIELD!=VALUE; "
            "for a range, give the catalogue a column of bands"
        )
    if _OPERATOR_AS_TEXT.match(parts[3]):
        raise InputError(
            f"the filter {text!r:.80} has an operator as its value; write FIELD!=VALUE, "
            'or the whole filter as JSON, such as {"color": {"$ne": "Black"}}'
        )
    if _ANOTHER_CONDITION.search(QUOTED.sub("", parts[3])):
        raise InputError(
            f"the filter {text!r:.80} seems to hold two; give each by itself, "
            "or put the value in double quotes"
        )
    return Condition(parts[1].strip(), parts[3], not parts[2])
