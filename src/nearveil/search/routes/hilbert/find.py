"""The route of Zhang's "Privacy Preserving Similarity Search for Online Advertising".

Each list sorts the items along a Hilbert curve. Layers of lines, which only the broker knows,
predict where a key falls. The client walks them under encryption, all lists in the same messages,
and always holds its node plus an offset that only the broker knows. The last layer is a secret
shuffle that names the column of the node's window. `docs/hilbert.md` explains each step.

A position among the nodes is held as a fraction of q, so that it wraps as the nodes do.
"""

from functools import partial
from importlib import import_module
from typing import Annotated

import msgspec
import numpy as np

from nearveil import limits
from nearveil.lattice import lookup
from nearveil.lattice.product import Product, Seed
from nearveil.lattice.ring import MODULUS_BITS, N
from nearveil.search.routes.hilbert.curves import KEY_BITS, MinHashed, Projected
from nearveil.search.routes.windows.find import WINDOWS, Windows
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.pace import Pace, rehearsed
from nearveil.search.wire.route import Asking, PrivateStep, Route, Scorer
from nearveil.search.wire.space import Floats, Space
from nearveil.search.wire.steps import Steps

WALK = "walk"
SLOPE_POINT = 28
INTERCEPT_POINT = 6
"""The number of fraction bits in a line's intercept, as `SLOPE_POINT` is in its slope."""


def cell_bits(nodes: int) -> int:
    """Return how many low bits of a position lie below its node's number."""
    return MODULUS_BITS - (nodes.bit_length() - 1)


def first_node(keys: Integers, nodes: int) -> Integers:
    """Return each key's first node. The root splits keys evenly, so the client needs no help."""
    return keys * nodes >> KEY_BITS


class Hilbert(Route, frozen=True, tag="hilbert"):
    curves: Projected | MinHashed
    nodes: Annotated[int, msgspec.Meta(ge=16, le=N // 2)]
    """The number of nodes in each layer, a power of two. Each node of the last has a window."""
    layers: Annotated[int, msgspec.Meta(ge=1, le=8)]
    """The number of layers of lines that come before the shuffle."""
    seed: Seed
    windows: Windows

    def __post_init__(self) -> None:
        if self.nodes.bit_count() != 1:
            raise ValueError("the number of nodes is not a power of two")

    def open(self, space: Space, items: int) -> "HilbertFinder":
        return HilbertFinder(self, space, items)

    def private_step(self, secret: bytes) -> PrivateStep:
        # Only a broker needs it, and a browser is sent whatever an import statement names.
        guide = import_module(".guide", __package__)
        return guide.Guide(self, msgspec.msgpack.decode(secret, type=guide.Model))

    def products(self) -> dict[str, tuple[Product, int]]:
        return {WINDOWS: (self.windows.product, self.windows.lists)}

    def round_trips(self, k: int, queries: int) -> list[tuple[int, int]]:
        lists, lengths = self.windows.lists, [2 * self.nodes] * self.layers + [self.nodes]
        walk = [
            (lookup.request_size(lists, length), lookup.reply_size(lists)) for length in lengths
        ]
        return [*walk, self.windows.round_trip()] * queries


class HilbertFinder:
    def __init__(self, route: Hilbert, space: Space, items: int) -> None:
        self._route, self._space, self._lists = route, space, route.windows.lists
        route.windows.check(space, self._lists * route.nodes)
        fullest = 1.0 * (np.arange(space.dimensions) < limits.NONZEROS) + (not space.tags)
        self._keying_seconds = rehearsed(lambda: self._keys(fullest))  # which checks the curves
        self.hardest = partial(route.windows.hardest, space, items)
        self._lookup = lookup.Lookup(route.seed, self._lists)

    def find(self, channel: Channel, asking: Asking) -> Steps[Scorer]:
        queries = asking.queries
        windows, contents = self._route.windows, []
        firsts = np.arange(self._lists, dtype=np.int64) * self._route.nodes
        with (pace := Pace(len(queries) * self._keying_seconds)).spending():
            all_keys = [*map(self._keys, queries)]  # min-hashing takes longer for a larger set
        yield from pace.wait_out()
        for keys in all_keys:
            places = yield from self.walk(channel, keys)
            contents.append((yield from windows.read(channel, firsts + places)))
        return windows.scorer(self._space, queries, contents)

    def walk(self, channel: Channel, keys: Integers) -> Steps[Integers]:
        """Walk from a key in each list to the place of its window in that list's shuffle."""
        nodes, layers = self._route.nodes, self._route.layers
        cell, lists = cell_bits(nodes), np.arange(self._lists)
        masked, token = first_node(keys, nodes), b""
        for layer in range(layers + 1):
            # g picks the node's intercept, and h multiplies its slope by the key.
            g, h = np.zeros((2, self._lists, nodes), np.int64)
            g[lists, masked] = 1 << cell - INTERCEPT_POINT
            h[lists, masked] = keys << cell - SLOPE_POINT
            query = self._lookup.encrypt(np.hstack([g, h]) if layer < layers else g)
            size = lookup.reply_size(self._lists)
            reply = yield from channel.ask(WALK, query.request, size, token)
            masked, token = (self._lookup.decrypt(query, reply.body) >> cell) % nodes, reply.token
        return masked

    def _keys(self, query: Floats) -> Integers:
        point = self._space.point(query)
        return self._route.curves.keys(self._space, self._lists, query[None], point[None])[0]
