"""The transport that reaches a broker over HTTP with blocking sockets."""

import os
from contextlib import closing
from time import sleep
from typing import Any

from nearveil.client.http.calls import Calls
from nearveil.client.http.waits import Blocking, Connect, IoStep, IoSteps, Pause, Receive, Send
from nearveil.search.wire.http import BROKER, Party

_READ_BYTES = 1 << 16


class HttpTransport:
    """Carries a client's requests. Threads may share it, and a fork opens its own connections.

    It goes through the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names, unless the broker is
    on loopback or in NO_PROXY.

    Args:
        timeout: The seconds that one request may take in all, waits included.
        token: A bearer token; NEARVEIL_TOKEN by default.
        ca_file: The certificates to trust in place of the system's, as PEM.
        cache: Whether to keep the manifest on disk.
        party: The kind of server, if it is not a broker. NEARVEIL_TOKEN is then not sent.
    """

    def __init__(
        self,
        url: str,
        timeout: float = 30.0,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        cache: bool = True,
        party: Party = BROKER,
    ) -> None:
        self._calls = Calls(url, timeout, token, ca_file, cache, party)
        self._calls.dialer.load_certificates()

    def manifest(self, fresh: bool) -> bytes:
        return _run(self._calls.manifest(fresh))

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return _run(self._calls.exchange(request, reply_limit))

    def call(self, path: str, body: bytes | None, reply_limit: int) -> bytes:
        """POST the body, or GETs the path if the body is None, and return the reply."""
        return _run(self._calls.call(path, body, reply_limit))

    def hang_up(self) -> None:
        """Close one idle connection, the most recently used."""
        self._calls.hang_up()

    def close(self) -> None:
        """Close every idle connection. A later request opens a new one."""
        self._calls.close()


def _run(steps: IoSteps[bytes]) -> bytes:
    with closing(steps):
        try:
            step = next(steps)
            while True:
                try:
                    result = _take(step)
                except OSError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            return end.value


def _take(step: IoStep) -> Any:
    if isinstance(step, Pause):
        return sleep(step.seconds)
    if isinstance(step, Blocking):
        return step.function()
    step.socket.settimeout(step.seconds)
    match step:
        case Receive():
            return step.socket.recv(_READ_BYTES)
        case Send():
            return step.socket.sendall(step.data)
        case Connect():
            return step.socket.connect(step.address)
