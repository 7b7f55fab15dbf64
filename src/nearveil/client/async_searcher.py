"""Runs searches from an event loop. All computing is done on threads, so the loop only waits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

from nearveil.search.searcher.dialogue import Dialogue
from nearveil.search.searcher.session import Session
from nearveil.search.wire.steps import Exchange, GetManifest, HangUp, Result, Step, Steps, Wait

AT_ONCE = 32
"""The most searches in flight, since a broker allows a client that many requests at a time."""


class AsyncTransport(Protocol):
    """A `Transport` whose methods are coroutines."""

    async def manifest(self, fresh: bool) -> bytes: ...

    async def exchange(self, request: bytes, reply_limit: int) -> bytes: ...

    async def hang_up(self) -> None: ...

    async def close(self) -> None: ...


class AsyncSearcher(Dialogue):
    """A `Dialogue` that many tasks can use at once. They share one manifest."""

    def __init__(self, transport: AsyncTransport) -> None:
        super().__init__()
        self.transport = transport
        self.stay_connected = False
        """Whether connections are kept from one search to the next."""
        self._state: _LoopState | None = None

    async def prepare(self, work: Callable[[], Result]) -> Result:
        """Run work whose time depends on a query, on a thread that running searches do not use."""
        state = self._current()
        return await state.loop.run_in_executor(state.preparing, work)

    async def run(self, steps: Steps[Result]) -> Result:
        async with self._current().places:
            try:
                return await self._drive(steps, self._take)
            except asyncio.CancelledError:
                await self._take(HangUp())  # it may have been between two requests
                raise

    def open(self, fresh: bool) -> Steps[Session]:
        """Return the session. `_take` opens it once for all the searches that are waiting."""
        yield GetManifest(fresh)
        assert self.session
        return self.session

    async def _take(self, step: Step) -> bytes:
        match step:
            case GetManifest(fresh) if fresh or not self.session:
                opening = partial(self._drive, super().open(fresh), self._get_manifest)
                await self._current().openings[fresh].join(opening)
            case Exchange(request, reply_limit):
                return await self.transport.exchange(request, reply_limit)
            case HangUp() if not self.stay_connected:
                await self.transport.hang_up()
        return b""

    async def _get_manifest(self, step: Step) -> bytes:
        assert isinstance(step, GetManifest)
        return await self.transport.manifest(step.fresh)

    async def _drive(
        self, steps: Steps[Result], take: Callable[[Step], Awaitable[bytes]]
    ) -> Result:
        state, resume = self._current(), partial(next, steps)
        while True:
            step = await state.loop.run_in_executor(state.searching, _advance, steps, resume)
            if isinstance(step, StopIteration):
                return step.value
            try:
                resume = partial(steps.send, await take(step))
            except Exception as error:
                resume = partial(steps.throw, error)

    def _current(self) -> "_LoopState":
        loop, state = asyncio.get_running_loop(), self._state
        if not state or state.loop is not loop:
            state = self._state = _LoopState(loop)
        return state


def _advance(steps: Steps[Any], resume: Callable[[], Step]) -> Step | StopIteration:
    """Run a search up to its next step that needs the broker, or to its end.

    A `Wait` keeps the thread. If another search ran during it, that search's next request would
    show the broker when the padded work had really ended.
    """
    try:
        step = resume()
        while isinstance(step, Wait):
            time.sleep(step.seconds)
            step = steps.send(b"")
    except StopIteration as end:
        return end
    return step


class _LoopState:
    """The locks and threads that belong to one event loop. A new loop or a fork gets its own."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.places = loop, asyncio.Semaphore(AT_ONCE)
        self.openings = {False: _SharedTask(), True: _SharedTask()}
        # With more threads, searches would slow each other past the time that a wait allows for.
        self.searching = ThreadPoolExecutor(1, "nearveil-search")
        # With one thread here, the first searches do not each load the encoder.
        self.preparing = ThreadPoolExecutor(1, "nearveil-encode")


class _SharedTask:
    """A task that all its waiters share. It is cancelled when the last of them is cancelled."""

    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = None
        self._waiting = 0

    async def join(self, start: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(start())
        self._waiting += 1
        try:
            await asyncio.shield(self._task)
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._task.cancel()
                self._task = None
