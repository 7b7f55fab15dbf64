"""Lets an event loop use a blocking transport, such as a broker in this process."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nearveil.client.async_searcher import AT_ONCE
from nearveil.search.wire.steps import Transport


class ThreadedTransport:
    """Runs each request on its own thread, so that a broker can answer several in one pass."""

    def __init__(self, get_transport: Callable[[], Transport]) -> None:
        self._get_transport, self._getting = get_transport, threading.Lock()
        self._transport: Transport | None = None
        self._threads: dict[int, ThreadPoolExecutor] = {}

    async def manifest(self, fresh: bool) -> bytes:
        return await self._call(lambda: self._got().manifest(fresh))

    async def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return await self._call(lambda: self._got().exchange(request, reply_limit))

    async def hang_up(self) -> None:
        if hang_up := getattr(self._transport, "hang_up", None):
            await self._call(hang_up)

    async def close(self) -> None:
        if close := getattr(self._transport, "close", None):
            await self._call(close)

    def _got(self) -> Transport:
        with self._getting:
            if self._transport is None:
                self._transport = self._get_transport()
            return self._transport

    async def _call(self, function: Callable[[], Any]) -> Any:
        if (process := os.getpid()) not in self._threads:  # a fork has none of its parent's
            self._threads[process] = ThreadPoolExecutor(AT_ONCE, "nearveil-broker")
        return await asyncio.get_running_loop().run_in_executor(self._threads[process], function)
