"""The broker: bytes in, bytes out. It keeps nothing of any client."""

from nearveil import limits
from nearveil.errors import InputError, MessageError, StaleManifestError
from nearveil.search import messages
from nearveil.search.index import Index
from nearveil.search.routes.hilbert import WALK


class Broker:
    """Answers encrypted requests on an index. One broker may serve many threads."""

    def __init__(self, index: Index) -> None:
        if not isinstance(index, Index):
            raise InputError("a broker takes an index, as in Broker(Index.open(path))")
        self.index, self._products = index, index.manifest.products()
        largest = max(sent for sent, _ in index.manifest.round_trips(limits.HITS))
        self.request_limit = largest + messages.ENVELOPE_BYTES
        """No valid request is longer."""

    def answer(self, request: bytes) -> bytes:
        """Return the reply to a request, or raise MessageError."""
        if len(request) > self.request_limit:
            raise MessageError(f"the request is longer than {self.request_limit:,} bytes")
        message = messages.decode(request, messages.Request)
        if message.index != self.index.version:
            raise StaleManifestError("the broker serves another index; fetch its manifest again")
        if message.step == WALK and self.index.guide:
            body, token = self.index.guide.answer(message.body, message.token)
        elif message.step in self._products:
            _, most = self._products[message.step]
            body, token = self.index.matrices[message.step].answer(message.body, most), b""
        else:
            raise MessageError(f"this index has no step {message.step!r}")
        return messages.encode(messages.Reply(memoryview(body), token))

    def warm_up(self) -> None:
        """Compile or load the kernel and touch the index, so that the first search is quick."""
        for matrix in self.index.matrices.values():
            matrix.answer(bytes(matrix.product.request_size))

    def manifest(self, fresh: bool = True) -> bytes:
        """With `exchange`, this makes a broker the transport of a client in the same process."""
        return self.index.manifest_bytes

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self.answer(request)
