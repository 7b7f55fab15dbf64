"""The trials that check an index's stated recall.

An index promises its recall for every k, under any filter, and for queries like its items as well
as the expected ones. An item's own vector should find it first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearveil import limits
from nearveil.core.work import Progress
from nearveil.search.fitting.calibration import QUERIES, Calibration
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.items import Items
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.conditions import Condition, Range
from nearveil.search.wire.traits import Mask, Trait, Traits, kinds_of

USUAL_K = 10
KS = 1, 3, USUAL_K, 30, limits.HITS
"""The values of k that a build simulates. Any other k is served like the next larger one."""

_OWN_RECALL = 0.99
_ITEM_QUERIES = 600
_RULED_QUERIES = 300  # of one trial
_FILTERS_A_TRIAL = 3
_SIZE_RATIO = 6  # between the items that pass the filters of one trial, and those of the next
_COMBINATIONS = 12
_COMBINED = 3  # fields
_EASED_ITEMS = 40_000  # past this, the misses allowed where words serve grow with the catalogue
_EASED_MISSES = 3  # up to so many times the usual


class _Filter(NamedTuple):
    fields: str
    passing: Mask
    scatter: int
    """The number of clusters that hold items which pass the filter."""
    luck: float


@dataclass(frozen=True)
class Trial:
    """A sample of one kind of search, whose mean recall should reach the target."""

    description: str
    parts: list[Calibration]
    target: float
    ks: tuple[int, ...] = KS
    is_like_items: bool = False
    is_strict: bool = False
    """If this is true, the build aims for every search to succeed, as long as that is cheap."""
    is_eased: bool = False
    """This is true if the target is lower than usual, because exact words help these searches."""

    @property
    def has_rules(self) -> bool:
        return self.parts[0].passing is not None or self.parts[0].kinds is not None

    def finding(self, k: int, recall: float) -> Finding:
        return Finding(self.description, k, recall, self.target, self.is_strict, self.is_eased)


def promised(findings: Sequence[Finding]) -> Finding:
    """Return the finding with the lowest recall, among those that the stated recall covers."""
    return min((one for one in findings if one.is_promised), key=lambda one: one.recall)


def typed_leeway(items: int) -> float:
    """Return the factor by which a text index may exceed the usual misses on short queries.

    The vector of a word or two lies near no cluster, and noise hides an item among its near-copies.
    In a large catalogue, postings find both far more cheaply than further probes would.
    """
    return min(max(items / _EASED_ITEMS, 1), _EASED_MISSES)


def own_trial(items: Items, rows: Integers, target: float = _OWN_RECALL) -> Trial:
    """Return the trial in which each of these items must be the first hit for its own vector."""
    searches = Calibration(items, items.taken(rows), "", answers=rows)
    return Trial("an item's own vector", [searches], target, (1,), is_strict=True)


def trials_of(
    items: Items,
    expected: Calibration,
    traits: Traits,
    homes: Integers,
    target: float,
    progress: Progress,
    leeway: float = 1.0,
) -> list[Trial]:
    """Return all the trials. `traits` and `homes` (each item's cluster) are in the items' order.

    The expected queries and an item's own vector may miss `leeway` times as much as usual.
    """
    is_eased = leeway > 1

    def eased(recall: float) -> float:
        return max(1 - leeway * (1 - recall), recall / 2) if is_eased else recall

    rng = np.random.default_rng(1)
    rows = rng.permutation(np.flatnonzero(items.squares + (items.space.metric == "l2")))[:QUERIES]
    rows = rows if len(rows) else np.zeros(1, np.int64)

    some = rows if is_eased else rows[:_ITEM_QUERIES]  # this trial then decides the layout
    alike = [Calibration(items, items.taken(some), "", progress, held_out=some)]
    trials = [
        Trial(expected.description, [expected], eased(target), is_eased=is_eased),
        Trial("queries like the items", alike, target, is_like_items=True),
    ]
    if items.space.metric != "dot":  # by dot product, an item need not be its own best
        trials.append(own_trial(items, rows, eased(max(target, _OWN_RECALL))))

    kinds = kinds_of(np.arange(len(items)), traits.kinds(True)) if traits.distinct else None

    def ruled(count: int, passing: Mask | None) -> Calibration:
        """Make searches of every promised kind, with a filter and the index's `distinct` rule."""
        some = rng.permutation(len(expected.queries))[: 0 if is_eased else count // 2]
        like = rng.permutation(rows)[: count if is_eased else count // 2]
        queries = expected.queries.taken(some).joined(items.taken(like))
        held_out = np.append(expected.held_out[some], like)
        return Calibration(items, queries, "", held_out=held_out, passing=passing, kinds=kinds)

    if traits.distinct:
        trials.append(
            Trial(f"one hit for each {traits.distinct}", [ruled(_RULED_QUERIES, None)], target)
        )
    for group in _hardest_filters(traits, homes, rng):
        fields = " or ".join(dict.fromkeys(one.fields for one in group))
        passed = round(float(np.median([one.passing.sum() for one in group])))
        parts = [ruled(_RULED_QUERIES // len(group), one.passing) for one in group]
        trials.append(Trial(f"a filter on {fields} that {passed:,} items pass", parts, target))
    return trials


def scatters(traits: Traits, homes: Integers) -> list[int]:
    """For each size class of filter, return the most clusters that one value's items lie in."""
    most = [0] * (_size_class(traits.count) + 1)
    for trait in (trait for trait in traits.fields.values() if trait.values):
        for size, codes in _by_size(trait, homes).items():
            most[size] = max(most[size], codes[0][1])
    return most


def _hardest_filters(
    traits: Traits, homes: Integers, rng: np.random.Generator
) -> Iterator[list[_Filter]]:
    """For each size class, yield the filter whose items are most scattered, then a few others."""
    found: dict[int, list[_Filter]] = defaultdict(list)
    for fields, passing in _filters(traits, homes, rng):
        if 0 < (count := int(passing.sum())) < traits.count:
            own = found[_size_class(count)]
            own.append(_Filter(fields, passing, len(np.unique(homes[passing])), rng.random()))
            own.sort(key=lambda one: -one.scatter)
            own[1:] = sorted(own[1:], key=lambda one: one.luck)[:_FILTERS_A_TRIAL]
    for widest, *others in found.values():
        yield from filter(None, ([widest], others))


def _filters(
    traits: Traits, homes: Integers, rng: np.random.Generator
) -> Iterator[tuple[str, Mask]]:
    """Yield filters of every size on each field, and some that combine fields."""
    fields = {name: trait for name, trait in traits.fields.items() if trait.values}
    for name, trait in fields.items():
        yield from ((name, mask) for mask in _filters_of(trait, homes, rng))
    for item in rng.integers(traits.count, size=_COMBINATIONS * (len(fields) > 1)):
        mask = np.ones(traits.count, np.bool_)
        for number, trait in enumerate(
            rng.permutation(np.array([*fields.values()], object))[:_COMBINED]
        ):
            mask = mask & _having(trait, trait.codes[item])
            if number:
                yield "several fields", mask


def _by_size(trait: Trait, homes: Integers) -> dict[int, list[tuple[int, int]]]:
    """Group a field's codes by size class, each with its number of clusters, the highest first."""
    counts, clusters = np.bincount(trait.codes), homes.max() + 1
    scatter = np.bincount(np.unique(trait.codes.astype(np.int64) * clusters + homes) // clusters)
    by_size = defaultdict(list)
    for code in np.argsort(-scatter, kind="stable")[: np.count_nonzero(counts)].tolist():
        by_size[_size_class(counts[code])].append((code, int(scatter[code])))
    return by_size


def _filters_of(trait: Trait, homes: Integers, rng: np.random.Generator) -> Iterator[Mask]:
    counts = np.bincount(trait.codes)
    yield from _ranges_of(trait)
    yield ~_having(trait, int(counts.argmax()))
    for codes in _by_size(trait, homes).values():
        for place in {0, *rng.integers(len(codes), size=_FILTERS_A_TRIAL).tolist()}:
            yield _having(trait, codes[place][0])
    # A filter may list values, so sizes between the commonest value's and all the items occur too.
    share = _SIZE_RATIO * counts.max() / trait.count
    while share < 1 / 2:
        for _ in range(2):
            yield (rng.random(len(counts)) < share).take(trait.codes)
        share *= _SIZE_RATIO


def _ranges_of(trait: Trait) -> Iterator[Mask]:
    """Yield ranges of the lowest and highest values in each size class.

    Such items are often alike.
    """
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
    """Return the items that pass a filter on the first value of this code."""
    if code >= len(trait.values):
        return np.equal(trait.codes, code)
    value = trait.values[code][0] if trait.values[code] else ""
    return trait.passes([Condition("", value)]).take(trait.codes) | (trait.codes == code)


def _size_class(count: int) -> int:
    return int(math.log(count, _SIZE_RATIO))
