"""The broker: bytes in, bytes out. It keeps nothing of any client."""

from nearveil import limits
from nearveil.errors import MessageError, StaleManifestError
from nearveil.search import messages
from nearveil.search.index import Index
from nearveil.search.records import FETCH


class Broker:
    """Answers encrypted requests on an index. One broker may serve many threads."""

    def __init__(self, index: Index) -> None:
        self.index = index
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
        matrix = self.index.matrices.get(message.step)
        if matrix is None:
            raise MessageError(f"the request's step is not one of {', '.join(self.index.matrices)}")
        body = matrix.answer(message.body, most=limits.HITS if message.step == FETCH else 1)
        return messages.encode(messages.Reply(memoryview(body)))

    def warm_up(self) -> None:
        """Compile or load the kernel and touch the index, so that the first search is quick."""
        for matrix in self.index.matrices.values():
            matrix.answer(bytes(matrix.product.request_size))

    def manifest(self, fresh: bool = True) -> bytes:
        """With `exchange`, this makes a broker the transport of a client in the same process."""
        return self.index.manifest_bytes

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self.answer(request)
