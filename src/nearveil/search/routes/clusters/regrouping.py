"""Changes the members of a built `clusters` layout, without clustering again.

An arrival joins the nearest cluster that has a spare row and that a query at its own place would
probe. Those that find none go to *overflow* clusters at the end, each with a band of its own, which
every search scores.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.work import Work
from nearveil.lattice.matrix import Matrix
from nearveil.lattice.panels import Kept, Panel
from nearveil.lattice.product import padded
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.goal import Commission
from nearveil.search.fitting.items import Items, chunks
from nearveil.search.fitting.promise import Trial
from nearveil.search.fitting.source import Source, take
from nearveil.search.routes.clusters import partition, tuning
from nearveil.search.routes.clusters.codebook import BIAS_COLUMNS, Codebook, precise
from nearveil.search.routes.clusters.find import RANK, Clusters
from nearveil.search.routes.clusters.graph import GROUND
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.routes.clusters.rehearsal import Rehearsal
from nearveil.search.routes.clusters.wiring import Strand, Wiring
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats, Space, squares

_CHOICES = 4
_REACH = 1.5  # times a cluster's radius; an item from farther away would coarsen its neighbours
_OVERFLOW_SHARE = 0.1  # of the rows that a search scores
_OVERFLOW_ROWS = 256  # an overflow of this size is allowed in any index
_NEAR_COPY = 0.06  # times a cluster's radius; noise may swap the scores of items this close
_SAME_POINT = 1e-6  # times the radius; items this close tie, so either is a right answer


class Regrouping:
    """A layout that is being updated. Call `admit`, then `settle`, and `revise` last.

    `survivors` gives the new row of the item in each old slot, or -1 if the item has left.
    """

    def __init__(
        self, route: Clusters, space: Space, source: Source, survivors: Integers, overflow: int
    ) -> None:
        self._route, self._space, self._source, self.overflow = route, space, source, overflow
        self._codebook = route.codebook(space)
        self._wiring = Wiring(route.heights, route.graph.ends)
        runs = np.split(survivors, np.cumsum(route.cluster_sizes())[:-1])
        self._clusters = [run[run >= 0] for run in runs]
        self._changed = {number for number, run in enumerate(runs) if (run < 0).any()}
        self._rows: dict[int, NDArray[np.int8]] = {}

    def admit(self, arrivals: Integers) -> bool:
        """Put every new item in a cluster. Return False if the overflow has become too large."""
        homeless = self._seat(arrivals) if len(arrivals) else arrivals
        if not len(homeless):
            return True
        regular, bands = (len(x) - self.overflow for x in (self._clusters, self._wiring.heights))
        kept = Wiring(self._wiring.heights[:bands], self._wiring.ends[:, :regular])
        homeless, highest = np.concatenate([*self._clusters[regular:], homeless]), max(kept.heights)
        if len(homeless) > max(_OVERFLOW_ROWS, _OVERFLOW_SHARE * kept.rows):
            return False
        points = self._items(homeless).points
        extra = [
            homeless[members]
            for tier in partition.tiers(points)
            for members in partition.cluster(points, tier, highest, lambda done: None)
        ]
        ends = np.array([np.arange(1, len(extra) + 1), [GROUND] * len(extra)])
        self._wiring = kept.extended(tuple(padded(len(own), 0)[0] for own in extra), ends)
        self._clusters[regular:], self.overflow = extra, len(extra)
        self._changed = {n for n in self._changed if n < regular} | {
            *range(regular, regular + len(extra))
        }
        most = self._route.products()[RANK][1]
        return most * len(self._wiring.heights) * highest <= limits.CANDIDATES

    def homes(self) -> Integers:
        return partition.homes_of(self._clusters)

    def settle(self) -> Integers:
        """Quantise the changed clusters again, and return the item in each slot."""
        changed = sorted(self._changed)
        if changed:
            members = np.concatenate([self._clusters[number] for number in changed])
            ends = np.cumsum([len(self._clusters[number]) for number in changed])
            # Every cluster that changed may now be empty, and a space needs an item to place.
            items = self._items(members if len(members) else np.zeros(1, np.int64))
            fresh = Quantised.of(items, np.split(np.arange(len(members)), ends[:-1]))
            for number, own, rows in zip(changed, fresh.clusters, fresh.rows, strict=True):
                self._clusters[number], self._rows[number] = members[own], rows
            sources = np.arange(len(self._clusters))
            sources[changed] = self._route.count + np.arange(len(changed))
            self._codebook = Codebook.joined([self._codebook, fresh.codebook]).of(sources)
        return np.concatenate(self._clusters)

    def near_copies(self, arrivals: Integers) -> Integers:
        """Return the settled arrivals that lie so near another item that noise may swap them."""
        metric, is_near = self._space.metric, np.zeros(len(arrivals), np.bool_)
        if metric == "dot" or not len(arrivals):  # by dot product, an item need not be its own best
            return arrivals[is_near]
        wishes, points = self._wishes(arrivals)[0], precise(metric, self._items(arrivals).points)
        # A cluster of equal items has no radius, but more of them may lie in a cluster that has.
        radii = self._codebook.radii
        usual = np.quantile(radii[radii >= _SAME_POINT * radii.max()], 0.5, method="higher")
        for number in np.unique(wishes).tolist():
            if len(members := self._clusters[number]):
                asking, centre = (wishes == number).any(axis=1), self._codebook.centres[number]
                own = points[asking] - centre
                others = precise(metric, self._items(members).points) - centre
                apart = squares(own)[:, None] + squares(others) - 2 * own @ others.T
                apart = np.sqrt(np.maximum(apart, 0)) / max(radii[number], usual)
                is_near[asking] |= ((apart > _SAME_POINT) & (apart < _NEAR_COPY)).any(axis=1)
        return arrivals[is_near]

    def rehearsal(self, items: Items, starts: Sequence[int] | None) -> Rehearsal:
        """Simulate the settled layout. `starts` are the records' columns, if those hold vectors."""
        route, quantised = self._route, Quantised.of(items, self._clusters)
        columns = None if starts is None else columns_of(quantised, starts)
        return Rehearsal(quantised, self._wiring, route.steering, route.product.query_bits, columns)

    def fetch_enough(self, rehearsal: Rehearsal, own: Trial) -> None:
        """Make searches fetch enough columns that these items' own vectors find them first."""
        first, *rest = self._route.efforts
        fetches = tuning.fewest_fetches(rehearsal, own, first.k, first.vectors)
        first = replace(first, spare_fetches=max(first.spare_fetches, fetches - first.k))
        self._route = replace(self._route, efforts=(first, *rest))

    def measure(self, rehearsal: Rehearsal, commission: Commission) -> list[Finding]:
        """Measure the recall of every kind of search on the settled layout."""
        return [*tuning.measure(rehearsal, self._route.efforts, commission.trials(self.homes()))]

    def revise(
        self, matrices: dict[str, Matrix], slots: Integers, work: Work
    ) -> tuple[Clusters, dict[str, Matrix], str]:
        """Prepare the changed blocks. Return the route, its matrices and a description."""
        matrix, run = matrices[RANK], self._space.width + BIAS_COLUMNS

        def panel(number: int, strand: Strand) -> Panel | Kept:
            """Rebuild a strand's panel if it changed.

            Only overflow strands change their clusters.
            """
            changed = self._rows.keys() & strand.clusters
            if not changed:
                return Kept(number, *strand.place)
            rows = dict(self._rows)
            if len(changed) < len(strand.clusters):
                old = np.hsplit(matrix.entries(number), len(strand.clusters))
                rows = dict(zip(strand.clusters, old, strict=True)) | rows
            return Panel(strand.entries([rows[own] for own in strand.clusters]), *strand.place)

        panels = [panel(*numbered) for numbered in enumerate(self._wiring.strands(run))]
        revised = matrix.revised(panels, self._wiring.rows, work.called("Preparing the scan"))
        set_sizes = self._items(slots).set_sizes() if self._space.metric == "jaccard" else None
        sizes = np.array([len(members) for members in self._clusters])
        fields = fields_of(sizes, self._codebook, self._wiring, set_sizes)
        route = replace(self._route, **fields, product=revised.product)
        return route, {RANK: revised}, described(route)

    def _items(self, numbers: Integers) -> Items:
        return Items.place(self._space, take(self._source.contents, numbers))

    def _seat(self, arrivals: Integers) -> Integers:
        """Add arrivals to clusters, the nearest first, and return those that are left."""
        heights = np.array(self._wiring.heights)[self._wiring.ends[0] - 1]
        room = heights - [len(members) for members in self._clusters]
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
        for cluster, members in zip(np.unique(seats[seated]).tolist(), joining, strict=True):
            self._clusters[cluster] = np.append(self._clusters[cluster], members)
            self._changed.add(cluster)
        return arrivals[~seated]

    def _wishes(self, arrivals: Integers) -> tuple[Integers, Floats]:
        """Return the few nearest clusters that each arrival would probe, and their distances."""
        wishes, distances, codebook = [], [], self._codebook
        everything = np.ones(len(self._clusters))
        for run in chunks(len(arrivals), len(self._wiring.heights) * self._space.width):
            points = self._items(arrivals[run]).points
            promise = codebook.promise(points.astype(np.float64), self._route.steering, everything)
            probed = self._wiring.graph.grow(promise).clusters
            apart = np.sqrt(squares(codebook.centres[probed] - points[:, None]))
            nearest = apart.argsort(axis=1)[:, :_CHOICES]
            wishes.append(np.take_along_axis(probed, nearest, 1))
            distances.append(np.take_along_axis(apart, nearest, 1))
        return np.concatenate(wishes), np.concatenate(distances)


def fields_of(
    sizes: Integers, codebook: Codebook, wiring: Wiring, set_sizes: Integers | None
) -> dict[str, Any]:
    """Return the fields of `Clusters` that say where the items lie."""
    scales = np.array([codebook.steps, codebook.radii, codebook.bias_steps], "<f8")
    runs = b""
    if set_sizes is not None:
        starts = np.flatnonzero(np.diff(set_sizes, prepend=-1))
        runs = np.array([starts, set_sizes[starts]], "<u4").tobytes()
    return {
        "heights": wiring.heights,
        "ends": wiring.ends.astype("<u2").tobytes(),
        "sizes": sizes.astype("<u4").tobytes(),
        "centres": codebook.centres.astype("<f4").tobytes(),
        "stretches": codebook.stretches.tobytes(),
        "scales": scales.tobytes(),
        "set_sizes": runs,
    }


def columns_of(quantised: Quantised, starts: Sequence[int]) -> Integers:
    """Return the column of records that holds each item, given each column's first slot."""
    columns = np.empty_like(quantised.slots)
    columns[quantised.slots] = np.searchsorted(starts, np.arange(len(columns)), "right") - 1
    return columns


def described(route: Clusters) -> str:
    if len(route.heights) == route.count:
        return "every item is scored"
    largest, probed = route.cluster_sizes().max(), len(route.heights)
    return f"{route.count:,} clusters of up to {largest:,} items, {probed:,} probed by a vector"
