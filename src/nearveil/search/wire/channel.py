"""The client's round trips to one version of an index."""

from dataclasses import dataclass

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
class Channel:
    """Carries one search."""

    version: str
    traffic: Traffic
    latest: bool
    """Whether the next request insists on the broker's newest version. Only a first one does."""

    def ask(
        self, step: str, body: bytes, reply_size: int, token: bytes = b""
    ) -> Steps[messages.Reply]:
        """Send ciphertexts, and return their own reply, whose body is of the size that was due."""
        message = messages.Request(self.version, step, memoryview(body), token, self.latest)
        request, self.latest = messages.encode(message), False
        data = yield Exchange(request, reply_size + messages.ENVELOPE_BYTES)
        self.traffic.round_trips += 1
        self.traffic.sent += len(request)
        self.traffic.received += len(data)
        reply = messages.decode(data, messages.Reply)
        if reply.answers != message.name:
            raise MessageError(
                "the broker's reply answers another request; "
                "check that no cache or other process shares this connection"
            )
        if len(reply.body) != reply_size:
            raise MessageError(
                f"the broker's answer has {len(reply.body):,} bytes, "
                f"not the {reply_size:,} that its manifest promises"
            )
        return reply

    def product(
        self, step: str, cipher: Cipher, vectors: NDArray[np.uint32]
    ) -> Steps[NDArray[np.float64]]:
        """The broker's matrix times each vector, in turns."""
        query = cipher.encrypt(vectors)
        reply = yield from self.ask(step, query.request, cipher.product.reply_size(len(vectors)))
        return cipher.decrypt(query, reply.body)

    def retrieve(
        self, step: str, cipher: Cipher, columns: NDArray[np.int64]
    ) -> Steps[NDArray[np.uint8]]:
        """Read these columns of the broker's matrix."""
        vectors = np.zeros((len(columns), cipher.product.columns), np.uint32)
        vectors[np.arange(len(columns)), columns] = _BYTE
        turns = yield from self.product(step, cipher, vectors)
        return np.rint(turns * 256).astype(np.int32).astype(np.uint8)
