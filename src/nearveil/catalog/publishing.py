"""Choose the fields that clients see. A nested field has a dotted name, such as variants.cost."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import accumulate
from typing import Any

import msgspec
import polars as pl

from nearveil.catalog.fields import ABSENT, Fields
from nearveil.catalog.internal import is_ad_secret, is_internal
from nearveil.catalog.names import BODY_NAMES, SUMMARY_NAMES
from nearveil.catalog.pairs import (
    JSON_OBJECTS,
    joined_pairs,
    labels_of,
    written_names,
    written_pairs,
)
from nearveil.tables import name_key
from nearveil.tables.cells import Cells, parse_json

ORDINARY = "*"
"""In a list of fields to publish, this means every field that is not internal."""

Path = tuple[str, ...]

_PASSAGE_NAMES = "title", "heading", "chunk", "passage", "question", "answer"
_PROSE = {*map(name_key, (*_PASSAGE_NAMES, *BODY_NAMES, *SUMMARY_NAMES))}
_PAYLOADS = "body", "content"  # Exports also put a whole record, as JSON, under these names.


class Choice(msgspec.Struct, frozen=True):
    """The fields that a build was asked to publish. Every update follows the same choice."""

    fields: tuple[str, ...] = (ORDINARY,)
    omit: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    """Fields that are published with everything inside them, as in an index of format 1."""
    sells_ads: bool = False
    """Whether bids, budgets and the like are internal too."""

    def shows(self, name: str) -> bool:
        return _Sieve(self).verdict(_path(name)) is _Verdict.SHOWN


@dataclass(frozen=True)
class Published:
    """The fields that clients will see, and an account of what was removed."""

    fields: Fields
    internal: tuple[str, ...]
    """The names that were left out only because they look internal."""
    left_out: tuple[str, ...]
    """All the names that were left out, whether as internal or by the user's choice."""
    met: frozenset[str]
    """The `key_of` of every field name in the catalogue, nested or not."""
    values: tuple[str, ...]
    """The names of the published fields that hold plain values, nested or not."""


def publish(fields: Fields, choice: Choice) -> Published:
    """Remove the fields that clients must not see. The id always stays."""
    sieve, height = _Sieve(choice), fields.frame.height
    frame, given = fields.frame.to_dict(), dict(fields.given)
    for name in fields.names[1:]:
        path = _path(name)
        has_objects = _has_objects(fields, name) or sieve.divides(fields, name)
        if not sieve.admits(path, has_objects):
            frame.pop(name, None)
            given.pop(name, None)
        elif has_objects:
            removals = sieve.removals
            values = [v if v == ABSENT else sieve.sifted(v, path) for v in fields.values(name)]
            if sieve.removals > removals:
                rows = [row for row, value in enumerate(values) if value != ABSENT]
                given[name] = Cells.of([values[row] for row in rows], rows)
                if name in frame:
                    frame[name] = given[name].column(height)
    names = {".".join(path): verdict for path, verdict in sieve.removed.items()}
    return Published(
        replace(fields, frame=pl.DataFrame(frame), given=given),
        tuple(name for name, verdict in names.items() if verdict is _Verdict.INTERNAL),
        tuple(names),
        frozenset({"id", *sieve.met}),
        tuple(map(".".join, sieve.values)),
    )


def key_of(name: str) -> str:
    """Return a key that is the same for every spelling of a dotted name."""
    return _keys(_path(name))[-1]


class _Verdict(Enum):
    SHOWN = auto()
    PARTLY = auto()  # only for the sake of a chosen field within it
    INTERNAL = auto()
    UNWANTED = auto()


class _Sieve:
    """Applies a `Choice`, and records which fields it saw and which it removed."""

    def __init__(self, choice: Choice) -> None:
        self._takes_ordinary, self._sells_ads = ORDINARY in choice.fields, choice.sells_ads
        self._named, self._omitted, self._whole = (
            {*map(key_of, names)} for names in (choice.fields, choice.omit, choice.whole)
        )
        self._parents = {key for name in choice.fields for key in _keys(_path(name))[:-1]}
        self._trimmed = {key for name in choice.omit for key in _keys(_path(name))[:-1]}
        self.verdict = cache(self._judge)
        self._is_prose = cache(self._names_prose)
        self.met: set[str] = set()
        self.removed: dict[Path, _Verdict] = {}
        self.removals = 0
        self.values: dict[Path, None] = {}

    def admits(self, path: Path, is_nested: bool) -> bool:
        """Whether the field at this path stays in the record. It also records the answer."""
        verdict = self.verdict(path)
        if verdict is _Verdict.SHOWN or (verdict is _Verdict.PARTLY and is_nested):
            if not is_nested:
                self.values[path] = None
            return True
        self.removed[path] = verdict
        self.removals += 1
        return False

    def divides(self, fields: Fields, name: str) -> bool:
        """Whether a field has cells such as `color=Red,cost=9`, only part of which may be shown."""
        if self._is_prose(_path(name)):
            return False
        cells = fields.given.get(name)
        if cells and b"=" not in cells.lines and b":" not in cells.lines:
            return False
        column, path = _members(fields.column(name)), _path(name)
        names = written_names(column) if column.dtype == pl.String else []
        return any(self.verdict((*path, inner)) is not self.verdict(path) for inner in names)

    def sifted(self, value: Any, path: Path) -> Any:
        """Return the value without its hidden parts, or `ABSENT` if nothing is left."""
        is_prose = self._is_prose(path)
        may_be_json = not is_prose or name_key(path[-1]) in _PAYLOADS
        if isinstance(value, str) and may_be_json and JSON_OBJECTS.match(value):  # as in a CSV cell
            with suppress(ValueError, RecursionError):
                removals, inner = self.removals, self.sifted(parse_json(value), path)
                return msgspec.json.encode(inner).decode() if self.removals > removals else value
        if isinstance(value, str) and not is_prose and (pairs := written_pairs(value)):
            if self.verdict(path) is _Verdict.SHOWN:
                self.values[path] = None
            kept = [text for name, text in pairs if self.admits((*path, name), True)]
            return joined_pairs(kept) if kept else ABSENT
        if isinstance(value, list):
            members = (self.sifted(member, path) for member in value)
            return [member for member in members if member != ABSENT]
        if not isinstance(value, dict):
            return value if self.admits(path, False) else ABSENT
        if labelled := [(*path, *_path(name)) for name in labels_of(value)]:
            admitted = [named for named in labelled if self.admits(named, True)]
            if admitted and self.verdict(path) is _Verdict.PARTLY:
                path = admitted[0]
            elif admitted != labelled:
                return ABSENT
        parts = {}
        for name, part in value.items():
            inner, is_nested = (*path, *_path(name)), isinstance(part, dict | list | str)
            if self.admits(inner, is_nested):
                parts[name] = self.sifted(part, inner) if is_nested else part
        return {name: part for name, part in parts.items() if part != ABSENT}

    def _names_prose(self, path: Path) -> bool:
        """Whether a text here is published whole, even if it reads like `Cost: low, Size: big`."""
        return (
            name_key(path[-1]) in _PROSE
            and self.verdict(path) is _Verdict.SHOWN
            and _keys(path)[-1] not in self._trimmed
        )

    def _judge(self, path: Path) -> _Verdict:
        keys = _keys(path)
        self.met.update(keys)
        if not self._omitted.isdisjoint(keys):
            return _Verdict.UNWANTED
        if not self._whole.isdisjoint(keys):
            return _Verdict.SHOWN
        # To name a field is not to name the internal ones within it.
        named = max((depth for depth, key in enumerate(keys, 1) if key in self._named), default=0)
        is_wanted = named or self._takes_ordinary
        is_hidden = (
            is_internal(path[: at + 1]) or (self._sells_ads and is_ad_secret(path[at]))
            for at in range(named, len(path))
        )
        if is_wanted and not any(is_hidden):
            return _Verdict.SHOWN
        if keys[-1] in self._parents:
            return _Verdict.PARTLY
        return _Verdict.INTERNAL if is_wanted else _Verdict.UNWANTED


def _path(name: str) -> Path:
    return tuple(name.split("."))


def _keys(path: Iterable[str]) -> Sequence[str]:
    return list(accumulate(map(name_key, path)))


def _members(column: pl.Series) -> pl.Series:
    while isinstance(column.dtype, pl.List):
        column = column.explode()
    return column


def _has_objects(fields: Fields, name: str) -> bool:
    if cells := fields.given.get(name):
        return b"{" in cells.lines
    column = _members(fields.frame[name])
    if column.dtype == pl.String:
        return column.str.contains(JSON_OBJECTS.pattern).any()
    return isinstance(column.dtype, pl.Struct)
