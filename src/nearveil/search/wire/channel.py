"""The client's round trips to one version of an index."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.errors import MessageError
from nearveil.lattice.query import Cipher
from nearveil.search.wire import messages
from nearveil.search.wire.steps import Exchange, Steps

_BYTE = 1 << 24  # 1/256 of a turn


@dataclass
class Traffic:
    """Running totals of a client's searches, without manifests or HTTP headers."""

    round_trips: int = 0
    sent: int = 0
    received: int = 0

    def reset(self) -> None:
        self.round_trips = self.sent = self.received = 0


@dataclass
class _Attachment:
    """A request for postings, which travels in the same message as the route's next request."""

    request: bytes
    reply_size: int
    reply: memoryview | None = None


@dataclass
class Channel:
    """Sends the requests of one search, and checks their replies."""

    version: str
    traffic: Traffic
    latest: bool
    """Whether the next request insists on the broker's newest version. Only the first does."""
    _attached: _Attachment | None = None

    def ask(
        self, step: str, body: bytes, reply_size: int, token: bytes = b""
    ) -> Steps[messages.Reply]:
        """Send ciphertexts, and return the reply after checking its name and size."""
        attached, self._attached = self._attached, None
        words = memoryview(attached.request) if attached else msgspec.UNSET
        words_size = attached.reply_size if attached else 0
        message = messages.Request(self.version, step, memoryview(body), token, self.latest, words)
        request, self.latest = messages.encode(message), False
        data = yield Exchange(request, reply_size + words_size + messages.ENVELOPE_BYTES)
        self.traffic.round_trips += 1
        self.traffic.sent += len(request)
        self.traffic.received += len(data)
        reply = messages.decode(data, messages.Reply)
        if reply.answers != message.name:
            raise MessageError(
                "the broker's reply answers another request; "
                "check that no cache or other process shares this connection"
            )
        for part, size in (reply.body, reply_size), (reply.words or b"", words_size):
            if len(part) != size:
                raise MessageError(
                    f"the broker's answer has {len(part):,} bytes, "
                    f"not the {size:,} that its manifest promises"
                )
        if attached:
            attached.reply = reply.words or None
        return reply

    def product(
        self, step: str, cipher: Cipher, vectors: NDArray[np.uint32]
    ) -> Steps[NDArray[np.float64]]:
        """Return the broker's matrix times each vector, as fractions of the modulus."""
        query = cipher.encrypt(vectors)
        reply = yield from self.ask(step, query.request, cipher.product.reply_size(len(vectors)))
        return cipher.decrypt(query, reply.body)

    def retrieve(
        self, step: str, cipher: Cipher, columns: NDArray[np.int64]
    ) -> Steps[NDArray[np.uint8]]:
        """Read these columns of the broker's matrix privately."""
        return _as_bytes((yield from self.product(step, cipher, _selecting(cipher, columns))))

    def attach(self, cipher: Cipher, columns: NDArray[np.int64]) -> Callable[[], NDArray[np.uint8]]:
        """Add a request for these columns of postings, under its own secret, to the next message.

        Call the returned function after that round trip, to decrypt them.
        """
        query = cipher.encrypt(_selecting(cipher, columns))
        own = self._attached = _Attachment(query.request, cipher.product.reply_size(len(columns)))
        return lambda: _as_bytes(cipher.decrypt(query, own.reply or b""))


def _selecting(cipher: Cipher, columns: NDArray[np.int64]) -> NDArray[np.uint32]:
    vectors = np.zeros((len(columns), cipher.product.columns), np.uint32)
    vectors[np.arange(len(columns)), columns] = _BYTE
    return vectors


def _as_bytes(turns: NDArray[np.float64]) -> NDArray[np.uint8]:
    return np.rint(turns * 256).astype(np.int32).astype(np.uint8)
