"""The broker, which turns a request's bytes into a reply's. It keeps no state for any client."""

import threading
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakValueDictionary

from nearveil import limits
from nearveil.core.blobs import Blob, Bytes
from nearveil.errors import InputError, MessageError, StaleManifestError
from nearveil.lattice import matrix
from nearveil.lattice.bank import Bank
from nearveil.lattice.matrix import Matrix, Multiply
from nearveil.search.batching import Batcher
from nearveil.search.index import Index
from nearveil.search.wire import messages

GRACE_SECONDS = 60.0
"""How long a version is still served once another has replaced it."""
OLD_VERSIONS = 8
"""The most replaced versions that are still served. It bounds memory when updates are frequent."""


class Host(Protocol):
    """Stores and multiplies a broker's matrices, in this process or on other machines."""

    @property
    def ready(self) -> bool:
        """False while a multiplication would raise UnavailableError."""

    def hold(self, matrix: Matrix) -> Multiply:
        """Load a matrix, and return its multiplier. The matrix is freed along with that."""


class PrivateMemory:
    """The default `Host`. It copies matrices into memory, safe from later changes to the file.

    Versions of an index share the pieces that they have in common.
    """

    ready = True

    def __init__(self) -> None:
        self._held: WeakValueDictionary[bytes, Bytes] = WeakValueDictionary()

    def hold(self, matrix: Matrix) -> Multiply:
        pieces = matrix.pieces()
        entries = [self._load(piece.entries) for piece in pieces]
        return Bank([piece.tiles for piece in pieces], entries, matrix.product.rows)

    def _load(self, blob: Blob) -> Bytes:
        if (entries := self._held.get(blob.digest)) is None:
            entries = self._held[blob.digest] = blob.read()
        return entries


@dataclass
class _Tally:
    passes: int = 0
    vectors: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_pass(self, vectors: int) -> None:
        with self.lock:
            self.passes += 1
            self.vectors += vectors


class _Version:
    """One index, loaded on a host."""

    def __init__(self, index: Index, host: Host, tally: _Tally) -> None:
        if not isinstance(index, Index):
            raise InputError("a broker takes an index, as in Broker(Index.open(path))")
        self._guide, self._products = index.guide, index.manifest.products()
        self._batchers = {
            step: Batcher(host.hold(held), tally.add_pass) for step, held in index.matrices.items()
        }
        manifest = index.manifest
        trips = [*manifest.round_trips(limits.HITS), *manifest.round_trips(1, for_ads=True)]
        largest = [product.request_size(most) for product, most in self._products.values()]
        self.request_limit = max(*largest, *(sent for sent, _ in trips)) + messages.ENVELOPE_BYTES

    def answer(self, step: str, body: memoryview, token: bytes) -> tuple[bytes, bytes]:
        if self._guide and step == self._guide.name:
            return self._guide.answer(body, token)
        if step not in self._products:
            raise MessageError(f"this index has no step {step!r}")
        product, most = self._products[step]
        return matrix.answer(product, self._batchers[step], body, most), b""

    def warm_up(self) -> None:
        for step, (product, _) in self._products.items():
            self.answer(step, memoryview(bytes(product.request_size(1))), b"")


class Broker:
    """Answers encrypted requests on an index. Any number of threads may call it.

    Requests that arrive together share one pass over the index's memory.

    Args:
        index: The index to serve, until `switch` replaces it.
        host: Where its matrices are kept and multiplied; this process by default.
    """

    def __init__(self, index: Index, host: Host | None = None) -> None:
        self._host, self._tally = host or PrivateMemory(), _Tally()
        self._switching = threading.RLock()
        self._timers: dict[str, threading.Timer] = {}
        version = _Version(index, self._host, self._tally)
        self.index, self._versions = index, {index.version: version}

    @property
    def request_limit(self) -> int:
        """The length in bytes of the longest valid request."""
        return max(version.request_limit for version in self._versions.values())

    @property
    def ready(self) -> bool:
        return self._host.ready

    @property
    def passes(self) -> int:
        """The number of passes that have been made over a matrix."""
        return self._tally.passes

    @property
    def vectors(self) -> int:
        """The number of encrypted vectors that have been answered."""
        return self._tally.vectors

    def answer(self, request: bytes) -> bytes:
        """Return the reply to a request, or raise MessageError."""
        message = messages.decode(request, messages.Request)
        version = self._versions.get(message.index)
        if version is None or (message.latest and message.index != self.index.version):
            raise StaleManifestError("the broker serves another index; fetch its manifest again")
        body, token = version.answer(message.step, message.body, message.token)
        words = message.words
        if isinstance(words, memoryview):
            words = memoryview(version.answer(messages.WORDS, words, b"")[0])
        return messages.encode(messages.Reply(message.name, memoryview(body), token, words))

    def switch(self, index: Index) -> None:
        """Serve this index from now on. Searches under way have a minute to finish."""
        version = _Version(index, self._host, self._tally)
        version.warm_up()
        with self._switching:
            if timer := self._timers.pop(index.version, None):
                timer.cancel()
            if (old := self.index.version) != index.version:
                self._timers[old] = threading.Timer(GRACE_SECONDS, self._retire, (old,))
                self._timers[old].daemon = True
                self._timers[old].start()
            # Replaced and never changed, so requests read it without a lock.
            self._versions = self._versions | {index.version: version}
            self.index = index
            if len(self._timers) > OLD_VERSIONS:
                self._retire(next(iter(self._timers)))

    def warm_up(self) -> None:
        """Compile or load the kernel, so that the first search is quick."""
        self._versions[self.index.version].warm_up()

    def manifest(self, fresh: bool = True) -> bytes:
        """Return the manifest. This and `exchange` make a broker a local client's transport."""
        return self.index.manifest_bytes

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self.answer(request)

    def _retire(self, name: str) -> None:
        with self._switching:
            if timer := self._timers.pop(name, None):
                timer.cancel()
                self._versions = {n: v for n, v in self._versions.items() if n != name}
