"""A client's way to a broker from a browser's worker."""

from typing import Any

from nearveil import limits
from nearveil.errors import BrokerError, MessageError, StaleManifestError
from nearveil.web import MANIFEST_PATH, QUERY_PATH

_NO_ANSWER, _OK, _CONFLICT = 0, 200, 409


class WorkerTransport:
    """Calls the object that `openBroker` returns in static/broker.js. It never retries."""

    def __init__(self, broker: Any) -> None:
        self.broker = broker

    def manifest(self, fresh: bool) -> bytes:
        if not fresh and (stored := self.broker.storedManifest()):
            return stored.to_bytes()
        manifest = self._call(MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        self.broker.storeManifest(to_javascript(manifest))
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self._call(QUERY_PATH, to_javascript(request), reply_limit)

    def _call(self, path: str, body: Any, limit: int) -> bytes:
        status, content = self.broker.call(path, body, limit)
        if status == _NO_ANSWER:
            raise BrokerError(
                f"no answer from the broker at {self.broker.url}; check that it is running, that "
                "its --allow-origin names this site, and that this site's connect-src names it"
            )
        if status == _CONFLICT:
            raise StaleManifestError("the broker's index keeps changing; try again shortly")
        if status != _OK:
            raise BrokerError(f"{self.broker.url}{path} answered with status {status}")
        if content.length > limit:
            raise MessageError(f"the broker's reply is longer than the {limit:,} bytes expected")
        return content.to_bytes()


def to_javascript(data: bytes) -> Any:
    """A copy, as a Uint8Array."""
    from pyodide.ffi import to_js  # type: ignore[import-not-found]

    return to_js(data)
