"""The promise of recall, and the trials that it is put to.

An index promises its recall for every k, under any filter, and for queries like its items as well
as the expected ones. An item's own vector should find it first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nearveil import limits
from nearveil.core.work import Progress
from nearveil.search.fitting.calibration import QUERIES, Calibration
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.items import Items
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.conditions import Condition, Range
from nearveil.search.wire.traits import Mask, Trait, Traits

USUAL_K = 10
KS = 1, 3, USUAL_K, 30, limits.HITS
"""The numbers of hits that are rehearsed. Any other is served like the next larger."""

_OWN_RECALL = 0.99
_ITEM_QUERIES = 600
_FILTER_QUERIES = 240  # of one trial
_FILTERS_A_TRIAL = 4
_SIZE_RATIO = 6  # between the items that pass the filters of one trial, and those of the next
_COMBINATIONS = 12


@dataclass(frozen=True)
class Trial:
    """Searches of one kind, whose mean recall should reach the target."""

    description: str
    parts: list[Calibration]
    target: float
    ks: tuple[int, ...] = KS
    is_like_items: bool = False
    is_strict: bool = False
    """Whether every search should succeed, as far as that costs little."""

    @property
    def is_filtered(self) -> bool:
        return self.parts[0].passing is not None

    def finding(self, k: int, recall: float) -> Finding:
        return Finding(self.description, k, recall, self.target, self.is_strict)


def promised(findings: Sequence[Finding]) -> Finding:
    """The hardest of the searches that the stated recall is for."""
    return min((one for one in findings if not one.is_own_vector), key=lambda one: one.recall)


def trials_of(
    items: Items, expected: Calibration, traits: Traits | None, target: float, progress: Progress
) -> list[Trial]:
    """Every trial of the promise. `traits` has the items in their own order."""
    rng = np.random.default_rng(1)
    rows = rng.permutation(np.flatnonzero(items.squares + (items.space.metric == "l2")))[:QUERIES]
    rows = rows if len(rows) else np.zeros(1, np.int64)

    def like_items(some: Integers, passing: Mask | None = None) -> Calibration:
        return Calibration(items, items.taken(some), "", progress, some, passing)

    alike = [like_items(rows[:_ITEM_QUERIES])]
    trials = [
        Trial(expected.description, [expected], target),
        Trial("queries like the items", alike, target, is_like_items=True),
    ]
    if items.space.metric != "dot":  # by dot product, an item need not be its own best
        own = [Calibration(items, items.taken(rows), "", answers=rows)]
        trials.append(
            Trial("an item's own vector", own, max(target, _OWN_RECALL), (1,), is_strict=True)
        )

    for (fields, _), masks in (_filters(traits, rng) if traits else {}).items():
        parts, each = [], _FILTER_QUERIES // (2 * len(masks))
        for passing in masks:  # half of the queries are of each kind
            some = rng.permutation(len(expected.queries))[:each]
            like = rng.permutation(rows)[:each]
            queries = expected.queries.taken(some).joined(items.taken(like))
            held_out = np.append(expected.held_out[some], like)
            parts.append(Calibration(items, queries, "", held_out=held_out, passing=passing))
        passed = round(float(np.median([mask.sum() for mask in masks])))
        trials.append(Trial(f"a filter on {fields} that {passed:,} items pass", parts, target))
    return trials


def _filters(traits: Traits, rng: np.random.Generator) -> dict[tuple[str, int], list[Mask]]:
    """A few filters of each field for each order of size, and some that combine the fields."""
    fields = {name: trait for name, trait in traits.fields.items() if trait.values}
    found: dict[tuple[str, int], list[Mask]] = defaultdict(list)

    def consider(names: str, mask: Mask) -> None:
        if 0 < (count := int(mask.sum())) < traits.count:
            own = found[names, _size_class(count)]
            if len(own) < _FILTERS_A_TRIAL:
                own.append(mask)

    for name, trait in fields.items():
        for mask in _filters_of(trait, rng):
            consider(name, mask)
    for item in rng.integers(traits.count, size=_COMBINATIONS * (len(fields) > 1)):
        mask = np.ones(traits.count, np.bool_)
        for number, trait in enumerate(rng.permutation(np.array([*fields.values()], object))):
            mask = mask & _having(trait, trait.codes[item])
            if number:
                consider("several fields", mask)
    return found


def _filters_of(trait: Trait, rng: np.random.Generator) -> Iterator[Mask]:
    counts = np.bincount(trait.codes)
    yield from _ranges_of(trait)
    yield ~_having(trait, int(counts.argmax()))
    by_size = defaultdict(list)
    for code in rng.permutation(np.flatnonzero(counts)).tolist():
        by_size[_size_class(counts[code])].append(code)
    for codes in by_size.values():
        yield from (_having(trait, code) for code in codes[:_FILTERS_A_TRIAL])
    # A filter may list values, so sizes between the commonest value's and all the items occur too.
    share = _SIZE_RATIO * counts.max() / trait.count
    while share < 1 / 2:
        for _ in range(2):
            yield (rng.random(len(counts)) < share).take(trait.codes)
        share *= _SIZE_RATIO


def _ranges_of(trait: Trait) -> Iterator[Mask]:
    """The lowest and the highest values, for each order of size. Such items are often alike."""
    if not trait.scale:
        return
    unit_codes, numbers = trait.scale.unpacked
    usual = int(np.bincount(unit_codes[trait.codes], minlength=2)[1:].argmax())
    ordered = np.sort(numbers[0, trait.codes[unit_codes[trait.codes] == usual + 1]])
    count, seen = len(ordered) // 2, set()
    while count:
        for low, high in (-math.inf, ordered[count - 1]), (ordered[-count], math.inf):
            if (low, high) not in seen:
                seen.add((low, high))
                yield trait.passes([Range("", low, high, trait.scale.units[usual])]).take(
                    trait.codes
                )
        count //= _SIZE_RATIO


def _having(trait: Trait, code: int) -> Mask:
    """The items that pass a filter for the first value that this code stands for."""
    if code >= len(trait.values):
        return np.equal(trait.codes, code)
    value = trait.values[code][0] if trait.values[code] else ""
    return trait.passes([Condition("", value)]).take(trait.codes) | (trait.codes == code)


def _size_class(count: int) -> int:
    return int(math.log(count, _SIZE_RATIO))
