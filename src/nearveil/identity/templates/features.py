"""Turning bags of visits into hashed features. Each kind of feature is a block of fixed weight."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from nearveil.identity.bags import Bags, Integers, hours_of

FEATURE_BITS = 22
WIDTH = 1 << FEATURE_BITS

_BURST_SECONDS = 2  # requests this close together load one page
_PAUSE_SECONDS = 20
_LONGEST_BURST = 30


class FeatureBlock(NamedTuple):
    weight: float
    of_time: bool = False
    """Whether the block needs the visits' times."""
    of_hosts: bool = True
    counted: bool = False
    """Whether a feature's count matters, and not only its presence."""


BLOCKS = {
    "constant": FeatureBlock(0.5, of_hosts=False),
    "host": FeatureBlock(1.0),
    "host after host": FeatureBlock(0.8),
    "domain": FeatureBlock(0.4),
    "host after a pause": FeatureBlock(0.5, of_time=True),
    "host and size of its burst": FeatureBlock(0.6, of_time=True),
    "hour of the week": FeatureBlock(0.15, of_time=True, of_hosts=False),
    "hour of the day": FeatureBlock(0.15, of_time=True, of_hosts=False, counted=True),
    "quarter of the day": FeatureBlock(0.15, of_time=True, of_hosts=False),
    "size of a burst": FeatureBlock(0.25, of_time=True, of_hosts=False, counted=True),
    "pace": FeatureBlock(0.35, of_time=True, of_hosts=False, counted=True),
}
_WEIGHTS, _OF_TIME, OF_HOSTS, _COUNTED = map(np.array, zip(*BLOCKS.values(), strict=True))
OF_HOURS = np.array([name.startswith("hour") for name in BLOCKS])
_SALTS = np.arange(1, len(BLOCKS) + 1, dtype=np.uint64)[:, None] * np.uint64(0xD6E8_FEB8_6659_FD93)
_BLOCK_BITS = 4


def _hash(values: Integers) -> Integers:
    """Hash values to feature numbers. Row i of `values` belongs to block i."""
    mixed = values.view(np.uint64) ^ _SALTS[: len(values)]
    mixed *= np.uint64(0x9E37_79B9_7F4A_7C15)
    mixed >>= np.uint64(64 - FEATURE_BITS)
    return mixed.view(np.int64)


CONSTANT = int(_hash(np.zeros((1, 1), np.int64))[0, 0])


def visit_features(bags: Bags) -> tuple[Integers, NDArray[np.bool_]]:
    """Return each visit's features, and whether it has them. Both are shaped (blocks, visits)."""
    seconds, hosts = bags.visits["second"].copy(), bags.visits["host"].astype(np.int64)
    follows = np.ones(len(hosts), bool)
    follows[bags.starts[:-1]] = False
    before, gaps = (
        np.append(0, hosts[:-1]) * follows,
        np.append(0, seconds[1:] - seconds[:-1]) * follows,
    )
    opens_burst = ~follows | (gaps > _BURST_SECONDS)
    bursts = np.cumsum(opens_burst) - 1
    burst_sizes = np.minimum(np.bincount(bursts), _LONGEST_BURST)[bursts]
    half_octaves = np.frexp((1.0 + gaps) ** 2)[1]
    hours = hours_of(bags.visits)
    blocks: list[tuple[Any, Any]] = [
        (0, ~follows),
        (hosts, True),
        (before << 32 | hosts, follows),
        (bags.visits["domain"], True),
        (hosts, ~follows | (gaps > _PAUSE_SECONDS)),
        (burst_sizes << 32 | hosts, opens_burst),
        (hours, True),
        (hours % 24, True),
        ((hours + 4) % 24 // 6, True),
        (burst_sizes, opens_burst),
        (2 * half_octaves + (before != hosts), follows),
    ]
    values, present = (
        np.empty((len(blocks), len(hosts)), np.int64),
        np.empty((len(blocks), len(hosts)), bool),
    )
    for row, block in enumerate(blocks):
        values[row], present[row] = block
    return _hash(values), present


@dataclass(frozen=True)
class BagFeatures:
    """The features of some bags. The arrays have an entry for each distinct feature of a bag."""

    bags: Integers
    blocks: Integers
    features: NDArray[np.int32]
    counts: Integers
    visits: Integers
    """The first visit that showed each entry, if a trace was asked for."""

    @classmethod
    def of(cls, bags: Bags, *, hours: bool, trace: bool = False) -> "BagFeatures":
        keys, present = visit_features(bags)
        if not hours:
            present[_OF_TIME] = False
        keys |= np.arange(len(BLOCKS), dtype=np.int64)[:, None] << FEATURE_BITS
        keys |= bags.numbers << FEATURE_BITS + _BLOCK_BITS
        if trace:
            keys, firsts, counts = np.unique(keys[present], return_index=True, return_counts=True)
            visits = np.nonzero(present)[1][firsts]
        else:
            (keys, counts), visits = (
                np.unique(keys[present], return_counts=True),
                np.empty(0, np.int64),
            )
        return cls._of_keys(keys, counts, visits)

    def summed(self, groups: Integers) -> "BagFeatures":
        """Merge each group of bags into one, and count the bags that show each feature."""
        keys = (groups[self.bags] << _BLOCK_BITS | self.blocks) << FEATURE_BITS | self.features
        return self._of_keys(*np.unique(keys, return_counts=True), np.empty(0, np.int64))

    @classmethod
    def _of_keys(cls, keys: Integers, counts: Integers, visits: Integers) -> "BagFeatures":
        blocks, features = keys >> FEATURE_BITS & (1 << _BLOCK_BITS) - 1, keys & WIDTH - 1
        return cls(
            keys >> FEATURE_BITS + _BLOCK_BITS, blocks, features.astype(np.int32), counts, visits
        )

    def values(self, rarity: NDArray[np.float32], all_counted: bool = False) -> NDArray[np.float32]:
        """Weigh each entry by its feature's rarity, and give each block its fixed length."""
        squares = (
            np.where(all_counted | _COUNTED[self.blocks], self.counts, 1) * rarity[self.features]
        )
        groups = self.bags * len(BLOCKS) + self.blocks
        shares = squares / np.bincount(groups, squares)[groups]
        return (np.sqrt(shares) * _WEIGHTS[self.blocks]).astype(np.float32)

    def starts(self) -> Integers:
        """Return where each bag's entries start, followed by where the last bag's end."""
        return np.searchsorted(self.bags, np.arange(self.bags[-1] + 2))

    def rows(self, values: NDArray[np.float32]) -> "scipy.sparse.csr_array":
        """Return a matrix shaped (bags, `WIDTH`), given a value for each entry."""
        starts = self.starts().astype(np.int32)
        return scipy.sparse.csr_array((values, self.features, starts), (len(starts) - 1, WIDTH))
