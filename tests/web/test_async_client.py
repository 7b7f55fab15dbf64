"""The asyncio client: inside an application, under load, and when its searches are cancelled."""

import asyncio
import inspect
import socket
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from nearveil import AsyncClient, Broker, BrokerError, Client, Index, InputError
from nearveil.client import base
from nearveil.client.query import SearchInput
from nearveil.lattice.query import Cipher
from nearveil.search.searcher.session import Session
from nearveil.search.wire.pace import Pace
from nearveil.search.wire.steps import Wait

AXES = np.eye(4)


@pytest.fixture
def spy(monkeypatch):
    """Returns a list that gains the calling thread at each call of a function."""

    def spy(owner, name):
        function, threads = getattr(owner, name), []

        def watched(*given, **named):
            threads.append(threading.current_thread())
            return function(*given, **named)

        monkeypatch.setattr(owner, name, watched)
        return threads

    return spy


class Crowded(Broker):
    """Answers nothing until it holds 32 requests together."""

    def __init__(self, index):
        super().__init__(index)
        self._arrivals, self._full = iter(range(1, 1000)), threading.Event()

    def answer(self, request):
        if next(self._arrivals) == 32:
            self._full.set()
        assert self._full.wait(20)
        return super().answer(request)


async def first_ids(client, queries):
    return [hits[0].id for hits in await asyncio.gather(*map(client.search, queries))]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def manifests_sent(site):
    return site.metric("nearveil_requests_total", path="/v1/manifest")


def test_32_searches_at_once_inside_an_application(start, stack, spy):
    colours, things = "red green blue black white pink grey brown", "boots kettle tent guitar"
    texts = [f"{colour} {thing}" for colour in colours.split() for thing in things.split()]
    site = start(Crowded(Index.build(texts)), trusted_proxies=["127.0.0.1"])
    encoders, sessions = spy(base, "load_encoder"), spy(Session, "__init__")

    @asynccontextmanager
    async def lifespan(_):
        async with AsyncClient(site.url) as client:
            yield {"client": client}

    async def find(request):
        hits = await request.state.client.search(texts[request.path_params["number"]])
        return JSONResponse(hits[0].id)

    async def serve_and_visit():
        app = Starlette(routes=[Route("/{number:int}", find)], lifespan=lifespan)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        running = asyncio.create_task(server.serve([listener]))
        try:
            return await asyncio.gather(*(visit(listener.getsockname(), n) for n in range(32)))
        finally:
            server.should_exit = True
            await running

    async def visit(address, number):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"GET /%d HTTP/1.0\r\n\r\n" % number)
        page = await reader.read()
        writer.close()
        return int(page.split()[-1])

    assert asyncio.run(serve_and_visit()) == [*range(32)]
    assert (manifests_sent(site), len(sessions), len(encoders)) == (1, 1, 1)


def test_more_searches_than_a_broker_allows_wait_their_turn(start, tiny_index):
    site = start(Crowded(tiny_index), trusted_proxies=["127.0.0.1"])
    assert asyncio.run(first_ids(AsyncClient(site.url), [*AXES] * 12)) == [*"abcd"] * 12
    assert site.metric("nearveil_requests_total", status="429") == 0


@pytest.mark.parametrize("name", ["index", "hilbert_index", "lsh_index"])
def test_hits_and_traffic_are_those_of_the_blocking_client(request, name, vectors):
    broker = Broker(request.getfixturevalue(name))
    blocking, awaited = Client(broker), AsyncClient(broker)

    async def queries():
        for vector in vectors[:2]:
            yield vector

    async def search():
        return [hits async for hits in awaited.search_each(queries(), 2)]

    for hits, expected in zip(
        asyncio.run(search()), blocking.search_each(vectors[:2], 2), strict=True
    ):
        assert (len(hits), hits[0].id) == (len(expected), expected[0].id)
    assert awaited.traffic == blocking.traffic


def test_its_arguments_are_the_blocking_clients():
    def arguments(function):
        return [
            (x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()
        ]

    for name in "__init__", "search", "search_each":
        assert arguments(getattr(AsyncClient, name)) == arguments(getattr(Client, name))


def test_a_file_is_opened_once_and_nothing_heavy_runs_on_the_loop(tmp_path, spy):
    items = [{"id": name, "title": name, "size": name[0]} for name in ("boots", "tent")]
    Index.build(items, filters=["size"]).save(tmp_path / "shop.nv")
    openings = spy(Index, "open")
    heavy = [spy(base, "load_encoder"), spy(SearchInput, "__init__"), spy(Session, "__init__")]
    heavy += [openings, spy(Cipher, "encrypt"), spy(Cipher, "decrypt"), spy(Broker, "answer")]
    client = AsyncClient(tmp_path / "shop.nv")
    assert asyncio.run(first_ids(client, ["boots", "tent"] * 4)) == ["boots", "tent"] * 4
    assert [hit.id for hit in asyncio.run(client.search("boots", where="size=t"))] == ["tent"]
    assert len(openings) == 1
    assert all(threads and threading.current_thread() not in threads for threads in heavy)
    with pytest.raises(InputError, match="k is 0"):
        asyncio.run(client.search("boots", 0))


def test_no_search_advances_while_another_waits_out_uneven_work(tiny_index, monkeypatch):
    events = []

    def wait_out(_):
        events.append("begins")
        yield Wait(0.01)
        events.append("ends")

    monkeypatch.setattr(Pace, "wait_out", wait_out)
    asyncio.run(first_ids(AsyncClient(Broker(tiny_index)), AXES))
    assert events[:8] == ["begins", "ends"] * 4


def test_connections_last_only_inside_a_block(start, eventually):
    site = start()
    client = AsyncClient(site.url)

    def connections():
        return site.metric("nearveil_connections") - 1  # less the one that asks

    async def search_in_a_block():
        async with client:
            await first_ids(client, AXES)
            assert connections() > 0

    for searches in search_in_a_block, lambda: first_ids(client, [*AXES] * 4):
        asyncio.run(searches())
        eventually(lambda: connections() == 0)


def test_searches_follow_the_broker_to_a_new_index(start, tiny_index):
    site = start(broker := Broker(tiny_index))
    client = AsyncClient(site.url)
    assert asyncio.run(first_ids(client, AXES)) == [*"abcd"]
    broker.switch(Index.build(AXES, ids=[*"wxyz"]))
    assert asyncio.run(first_ids(client, [*AXES] * 4)) == [*"wxyz"] * 4


def test_a_cancelled_search_leaves_the_others_whole(start, paused, spy, eventually):
    site, arrived = start(paused), spy(paused, "answer")
    client = AsyncClient(site.url)

    async def cancel_one():
        first, *others = [asyncio.create_task(client.search(axis)) for axis in AXES]
        await until(lambda: len(arrived) == 4)
        first.cancel()
        await asyncio.wait([first])
        paused.resume.set()
        return first.cancelled(), [hits[0].id for hits in await asyncio.gather(*others)]

    assert asyncio.run(cancel_one()) == (True, [*"bcd"])
    eventually(lambda: site.metric("nearveil_connections") == 1)


class Hesitant(Broker):
    """Holds its manifest back until told to go on, and then fails as often as it is told to."""

    def __init__(self, index, failures=0):
        super().__init__(index)
        self.asked, self.go_on, self._failures = 0, threading.Event(), failures

    def manifest(self, fresh=True):
        self.asked += 1
        self.go_on.wait(20)
        if self.asked <= self._failures:
            raise BrokerError("down")
        return super().manifest(fresh)


@pytest.mark.parametrize("cancelled", [1, 2])
def test_the_manifest_is_fetched_for_whoever_still_wants_it(tiny_index, cancelled):
    client = AsyncClient(broker := Hesitant(tiny_index))

    async def cancel_the_first():
        tasks = [asyncio.create_task(client.search(axis)) for axis in AXES[:2]]
        await until(lambda: broker.asked)
        for task in tasks[:cancelled]:
            task.cancel()
        await asyncio.wait(tasks[:cancelled])
        if cancelled == 2:
            await until(lambda: len(asyncio.all_tasks()) == 1)
        broker.go_on.set()
        return await (tasks[1] if cancelled == 1 else client.search(AXES[1]))

    assert asyncio.run(cancel_the_first())[0].id == "b"


def test_a_failure_to_fetch_the_manifest_is_not_remembered(tiny_index):
    client = AsyncClient(broker := Hesitant(tiny_index, failures=1))
    broker.go_on.set()
    with pytest.raises(BrokerError, match="down"):
        asyncio.run(client.search(AXES[0]))
    assert asyncio.run(first_ids(client, AXES)) == [*"abcd"]
