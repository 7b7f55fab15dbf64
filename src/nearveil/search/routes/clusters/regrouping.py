"""Changing the members of a built `clusters` layout, without clustering again.

An arrival joins the nearest cluster that has a spare row and that a query at its own place would
probe. Those that find none go to *overflow* groups at the end, which every search scores.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil.core.work import Work
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import Calibration, Verdict
from nearveil.search.fitting.items import Items, chunks
from nearveil.search.fitting.source import Source, take
from nearveil.search.routes.clusters import partition
from nearveil.search.routes.clusters.find import Clusters, Codebook, probes
from nearveil.search.routes.clusters.layout import describe, diagonal, route_of
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Space, squares

_CHOICES = 4
_REACH = 1.5  # times a cluster's radius; an item from farther away would coarsen its neighbours
_OVERFLOW_SHARE = 0.1  # of the rows that a search scores
_OVERFLOW_ROWS = 256  # are never too many

Band = NDArray[np.int8]


@dataclass
class _Group:
    clusters: list[Integers]
    height: int
    band: int | None
    """Its number in the old matrix, while it is unchanged."""


class Regrouping:
    """`survivors` gives the item in each old slot by its new number, or -1 if it has left."""

    def __init__(
        self, route: Clusters, space: Space, source: Source, survivors: Integers, overflow: int
    ) -> None:
        self._route, self._space, self._source, self.overflow = route, space, source, overflow
        self._codebook, self._numbers = route.codebook(space), route.numbers()
        self._bands: list[Band | int] = []
        self._codebooks: list[Codebook] = []
        runs = np.split(survivors, np.cumsum(route.cluster_sizes())[:-1])
        self._groups = [
            _Group(
                [runs[number][runs[number] >= 0] for number in numbers],
                route.heights[band],
                band if all(runs[number].min() >= 0 for number in numbers) else None,
            )
            for band, numbers in enumerate(self._numbers)
        ]

    def admit(self, arrivals: Integers) -> bool:
        """Give every arrival a place. False if the overflow has become too large."""
        regular = len(self._groups) - self.overflow
        homeless = self._seat(arrivals) if len(arrivals) else arrivals
        if len(homeless):
            waiting = [members for group in self._groups[regular:] for members in group.clusters]
            homeless = np.concatenate([*waiting, homeless])
            scored = sum(group.height for group in self._groups[:regular])
            if len(homeless) > max(_OVERFLOW_ROWS, _OVERFLOW_SHARE * scored):
                return False
            tiers = partition.tiers(self._items(homeless).points)
            self._groups[regular:] = [_Group([homeless[tier]], len(tier), None) for tier in tiers]
        for group in self._groups:
            group.clusters = [members for members in group.clusters if len(members)]
        self.overflow = sum(bool(group.clusters) for group in self._groups[regular:])
        self._groups = [group for group in self._groups if group.clusters]
        return True

    def rehearse(self, items: Items, calibration: Calibration) -> Verdict:
        clusters = [members for group in self._groups for members in group.clusters]
        ends = np.cumsum([len(group.clusters) for group in self._groups])
        groups = np.split(np.arange(len(clusters)), ends[:-1])
        return Quantised.of(items, clusters).rehearse(
            groups, calibration, self._route.product.query_bits
        )

    def settle(self) -> Integers:
        """Quantise the changed groups again, and return the item in each slot."""
        for group in self._groups:
            if group.band is None:
                band, codebook = self._quantise(group)
            else:
                band, codebook = group.band, self._codebook.of(self._numbers[group.band])
            self._bands.append(band)
            self._codebooks.append(codebook)
        return np.concatenate([members for group in self._groups for members in group.clusters])

    def revise(self, matrix: Matrix, slots: Integers, work: Work) -> tuple[Clusters, Matrix, str]:
        """Prepare the blocks that settling changed. Also return the layout in words."""
        revised = matrix.revised(
            *diagonal(self._bands, matrix.places), work.called("Preparing the scan")
        )
        groups = [group.clusters for group in self._groups]
        set_sizes = self._items(slots).set_sizes() if self._space.metric == "jaccard" else None
        route = route_of(groups, Codebook.joined(self._codebooks), revised, set_sizes)
        return route, revised, describe(groups)

    def _items(self, numbers: Integers) -> Items:
        return Items.place(self._space, take(self._source.contents, numbers))

    def _quantise(self, group: _Group) -> tuple[Band | int, Codebook]:
        members = np.concatenate(group.clusters)
        ends = np.cumsum([len(own) for own in group.clusters])
        quantised = Quantised.of(self._items(members), np.split(np.arange(ends[-1]), ends[:-1]))
        group.clusters = [members[own] for own in quantised.clusters]
        return quantised.band(np.arange(len(ends)), group.height), quantised.codebook

    def _seat(self, arrivals: Integers) -> Integers:
        """Add arrivals to clusters, the nearest first, and return those that are left."""
        homes = [(group, place) for group in self._groups for place in range(len(group.clusters))]
        room = np.array([group.height - len(group.clusters[place]) for group, place in homes])
        wishes, distances = self._wishes(arrivals)
        seats = np.full(len(arrivals), -1)
        for wish, distance in zip(wishes.T, distances.T, strict=True):
            asking = np.flatnonzero((seats < 0) & (distance <= _REACH * self._codebook.radii[wish]))
            asking = asking[np.lexsort((distance[asking], wish[asking]))]
            places = np.arange(len(asking)) - wish[asking].searchsorted(wish[asking])
            granted = asking[places < room[wish[asking]]]
            seats[granted] = wish[granted]
            room -= np.bincount(wish[granted], minlength=len(room))
        seated = seats >= 0
        joining = partition.members_by_label(arrivals[seated], seats[seated])
        for cluster, members in zip(np.unique(seats[seated]), joining, strict=True):
            group, place = homes[cluster]
            group.clusters[place], group.band = np.append(group.clusters[place], members), None
        return arrivals[~seated]

    def _wishes(self, arrivals: Integers) -> tuple[Integers, np.ndarray]:
        """For each arrival, the nearest few of the clusters that it probes, and their distances."""
        wishes, distances, centres = [], [], self._codebook.centres
        for run in chunks(len(arrivals), len(self._numbers) * self._space.width):
            points = self._items(arrivals[run]).points
            probed = probes(self._codebook.promise(points.astype(np.float64)), self._numbers)
            apart = np.sqrt(squares(centres[probed] - points[:, None]))
            nearest = apart.argsort(axis=1)[:, :_CHOICES]
            wishes.append(np.take_along_axis(probed, nearest, 1))
            distances.append(np.take_along_axis(apart, nearest, 1))
        return np.concatenate(wishes), np.concatenate(distances)
