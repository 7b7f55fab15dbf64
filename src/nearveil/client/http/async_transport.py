"""The transport that reaches a broker over HTTP from an asyncio event loop."""

import asyncio
import os
from contextlib import closing
from typing import Any

from nearveil.client.http.calls import Calls
from nearveil.client.http.waits import Blocking, Connect, IoStep, IoSteps, Pause, Receive, Send

_READ_BYTES = 1 << 14  # few enough that even a reply in one-byte chunks is soon parsed


class AsyncHttpTransport:
    """An `HttpTransport` whose methods are coroutines. Tasks and successive loops may share it.

    A cancelled request closes its connection. Certificates are read at the first request.
    """

    def __init__(
        self,
        url: str,
        timeout: float = 30.0,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        cache: bool = True,
    ) -> None:
        self._calls = Calls(url, timeout, token, ca_file, cache)
        self._loop: asyncio.AbstractEventLoop | None = None

    async def manifest(self, fresh: bool) -> bytes:
        return await self._run(self._calls.manifest(fresh))

    async def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return await self._run(self._calls.exchange(request, reply_limit))

    async def hang_up(self) -> None:
        """Close one idle connection, the most recently used."""
        self._calls.hang_up()

    async def close(self) -> None:
        """Close every idle connection. A later request opens a new one."""
        self._calls.close()

    async def _run(self, steps: IoSteps[bytes]) -> bytes:
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._calls.close()  # Windows ties a socket to the first loop that uses it
            self._loop = loop
        with closing(steps):
            try:
                step = next(steps)
                while True:
                    try:
                        result = await _take(step, loop)
                    except OSError as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(result)
            except StopIteration as end:
                return end.value


async def _take(step: IoStep, loop: asyncio.AbstractEventLoop) -> Any:
    if isinstance(step, Pause):
        return await asyncio.sleep(step.seconds)
    async with asyncio.timeout(step.seconds):
        match step:
            case Receive():
                # A read that finds data does not yield, so a flood would starve the other tasks.
                await asyncio.sleep(0)
                return await loop.sock_recv(step.socket, _READ_BYTES)
            case Send():
                return await loop.sock_sendall(step.socket, step.data)
            case Connect():
                step.socket.setblocking(False)
                return await loop.sock_connect(step.socket, step.address)
            case Blocking():
                return await asyncio.to_thread(step.function)
