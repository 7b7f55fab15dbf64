"""Takes the steps of searches on an event loop, which itself only waits."""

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
    """A dialogue that many tasks hold at once, over one manifest."""

    def __init__(self, transport: AsyncTransport) -> None:
        super().__init__()
        self.transport = transport
        self.stay_connected = False
        """Whether connections are kept from one search to the next."""
        self._state: _LoopState | None = None

    async def prepare(self, work: Callable[[], Result]) -> Result:
        """Do work whose time follows a query, on a thread that no search in flight waits for."""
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
        """Taking this step opens the session, once for all the searches that ask meanwhile."""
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
    """Compute as far as the next step that needs the broker, or to the end.

    A wait holds the thread. If it let another search in, that one's next request would show the
    broker when the uneven work had really ended.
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
    """What cannot pass to another event loop, or to a forked process, which has its own loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.places = loop, asyncio.Semaphore(AT_ONCE)
        self.openings = {False: _SharedTask(), True: _SharedTask()}
        # With more threads, searches would slow each other past the time that a wait allows for.
        self.searching = ThreadPoolExecutor(1, "nearveil-search")
        # With one thread here, the first searches do not each load the encoder.
        self.preparing = ThreadPoolExecutor(1, "nearveil-encode")


class _SharedTask:
    """Work that is done once for all who join it meanwhile, and cancelled if they all leave."""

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
