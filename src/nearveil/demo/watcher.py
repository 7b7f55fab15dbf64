"""Recording the requests that a server receives, so that the demo can show them."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearveil.errors import MessageError
from nearveil.search.wire import messages
from nearveil.search.wire.http import QUERY_PATH


@dataclass(frozen=True)
class Received:
    method: str
    target: str
    headers: list[tuple[bytes, bytes]]
    body: bytearray


class Watcher:
    """Wraps an ASGI application, and keeps its `most` latest requests, or `only` one path's."""

    def __init__(self, app: ASGIApp, most: int | None = None, only: str | None = None) -> None:
        self._app, self._only = app, only
        self.requests: deque[Received] = deque(maxlen=most)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._only not in (None, scope["path"]):
            return await self._app(scope, receive, send)
        target = f"{scope['path']}?{scope['query_string'].decode('latin-1')}".removesuffix("?")
        request = Received(scope["method"], target, scope["headers"], bytearray())

        async def receiving() -> Message:
            message = await receive()
            request.body.extend(message.get("body", b""))
            return message

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.requests.append(request)
            await send(message)

        return await self._app(scope, receiving, sending)

    def ciphertexts(self) -> list[tuple[str, bytes]]:
        """Return the step and ciphertext of each query that the broker received, oldest first."""
        found = []
        for request in list(self.requests):
            if request.target == QUERY_PATH:
                with suppress(MessageError):
                    message = messages.decode(bytes(request.body), messages.Request)
                    ciphertext = bytes(message.body) + bytes(message.words or b"")
                    found.append((message.step, ciphertext))
        return found
