"""Holds a broker's matrices on a cluster, with one actor and a share of the pieces on each node.

A background thread watches the cluster. When an actor dies, or a node leaves or joins, it starts
the missing actors and shares out the pieces again, reading them from the index's file.
"""

import logging
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Self

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nearveil.cluster.connection import (
    RELEASE,
    connected,
    explained,
    failures_explained,
    processors,
)
from nearveil.cluster.shard import Shard
from nearveil.cluster.spread import (
    ANSWER_SECONDS,
    SETUP_SECONDS,
    Living,
    ShardHandle,
    Spread,
    answers,
)
from nearveil.errors import NearveilError, UnavailableError
from nearveil.lattice.matrix import Matrix, Multiply

_ROUND_SECONDS = 0.5
_RETRY_SECONDS = 3.0
_ATTEMPTS = 3

_log = logging.getLogger(__name__)
_Actor = ray.remote(Shard)


class Actors:
    """The actors that hold an index. Use `with Actors(address) as host: Broker(index, host)`."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._members: dict[str, ShardHandle] = {}
        self._spreads: Living[Spread] = Living()
        self._changing, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(connected(self._address))
            stack.callback(self._dismiss)
            if failures := self._start_missing():
                raise explained(failures[0])
            self._keeper = threading.Thread(target=self._keep, name="nearveil-actors", daemon=True)
            self._keeper.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details: object) -> None:
        self._closed.set()
        with self._stack:
            self._dismiss()  # which also ends any call that the keeper waits for
            self._keeper.join(ANSWER_SECONDS)

    @property
    def ready(self) -> bool:
        return not self._closed.is_set() and all(spread.ready for spread in self._spreads)

    def hold(self, matrix: Matrix) -> Multiply:
        spread = Spread(matrix.pieces(), matrix.product.rows)
        with self._changing, failures_explained():
            for _ in range(_ATTEMPTS):
                self._start_missing()
                with suppress(UnavailableError):
                    self._deal([*self._spreads, spread])
                    self._spreads.add(spread)
                    return spread
            lost = [member.failure for member in self._members.values() if member.failure]
            raise lost[0] if lost else RayError("no node is up")

    def shares(self) -> dict[str, int]:
        """Return how many bytes of the index each live node holds, by Ray's id of the node."""
        asked = {n: (m, m.shard.size.remote()) for n, m in self._members.copy().items()}
        sizes = {}
        for node, call in asked.items():
            with suppress(UnavailableError):
                (sizes[node],) = answers([call], ANSWER_SECONDS)
        return sizes

    def _keep(self) -> None:
        pause = _ROUND_SECONDS
        while not self._closed.wait(pause):
            try:
                with self._changing:
                    failures = self._start_missing()
                    self._deal(self._spreads)
            except (NearveilError, RayError, OSError) as error:
                failures = [error]
            pause = _RETRY_SECONDS if failures else _ROUND_SECONDS
            if failures and not self._closed.is_set():
                _log.warning("Spreading the index: %s", explained(failures[0]))

    def _start_missing(self) -> list[BaseException]:
        """Start an actor on each node that lacks a live one, and return any errors."""
        if not any(member.failure for member in self._members.values()):
            self.shares()  # finds one that has died between searches
        for node, member in list(self._members.items()):
            if member.failure:
                ray.kill(self._members.pop(node).shard)
                if not self._closed.is_set():
                    _log.warning("The actor on node %.8s is lost; reloading its pieces", node)
            while not member.dropped.empty():
                member.shard.release.remote(member.dropped.get())
        missing = [] if self._closed.is_set() else sorted(processors().keys() - self._members)
        new = {node: _start(node) for node in missing}
        self._members |= new
        with suppress(UnavailableError):
            answers([(m, m.shard.size.remote()) for m in new.values()], SETUP_SECONDS)
        return [member.failure for member in new.values() if member.failure]

    def _deal(self, spreads: Iterable[Spread]) -> None:
        members = [member for member in self._members.values() if not member.failure]
        if not members:
            raise UnavailableError("no node of the Ray cluster is up")
        for spread in spreads:
            if spread.members != members:
                spread.deal(members)

    def _dismiss(self) -> None:
        for member in list(self._members.values()):
            member.failure = RayError("closed")
            ray.kill(member.shard)


def _start(node: str) -> ShardHandle:
    # A shard uses all its node's cores but reserves none, so that builds and replicas can run too.
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    placed = _Actor.options(num_cpus=0, max_concurrency=4, scheduling_strategy=there)
    return ShardHandle(placed.remote(RELEASE))
