import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearveil import Broker, Client, DamagedIndexError, Index
from nearveil.errors import StaleManifestError
from nearveil.search import broker as broker_module
from nearveil.search.batching import Batcher
from nearveil.search.wire import messages


def is_served(broker, index):
    body = memoryview(bytes(index.manifest.records.product.request_size(1)))
    try:
        return bool(broker.answer(messages.encode(messages.Request(index.version, "fetch", body))))
    except StaleManifestError:
        return False


def test_searches_at_the_same_time_get_their_own_answers(index, vectors):
    broker = Broker(index)
    with ThreadPoolExecutor(12) as pool:
        found = pool.map(lambda n: Client(broker).search(vectors[n], 1 + n % 3)[0].id, range(24))
    assert [*found] == [*range(24)]
    assert broker.vectors == 24 + 48


@pytest.mark.parametrize("fails", [False, True])
def test_requests_that_wait_together_share_a_pass(fails):
    passes, go = [], threading.Event()

    def multiply(words, keys, bits):
        passes.append(len(words))
        go.wait()
        if fails and len(passes) == 2:
            raise MemoryError
        return words + keys

    batcher = Batcher(multiply, lambda vectors: None)
    with ThreadPoolExecutor(41) as pool:
        calls = []
        for number in range(41):
            words = np.full((1, 4), number, np.uint32)
            calls.append(pool.submit(batcher, words, words, 24))
            while len(batcher._queue) <= number or not passes:
                time.sleep(0.001)
        go.set()
    assert passes == [1, 32, 8]
    for number, call in enumerate(calls):
        if fails and 1 <= number <= 32:
            assert isinstance(call.exception(), MemoryError)
        else:
            assert call.result().tolist() == [[2 * number] * 4]


def test_a_lone_request_never_waits(monkeypatch):
    batcher, waits = Batcher(lambda words, keys, bits: words, lambda vectors: None), []
    monkeypatch.setattr(batcher._arrival, "wait", waits.append)
    for _ in range(20):
        batcher(np.zeros((1, 4), np.uint32), np.zeros((1, 4), np.uint64), 24)
    assert waits == []


def test_a_search_in_flight_ends_on_the_old_version_which_then_retires(tiny_index, monkeypatch):
    timers = []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    newer = tiny_index.updated(np.eye(4)[:1], ["a"], ids=["z"])

    class Switching(Broker):
        def exchange(self, request, reply_limit):
            reply = self.answer(request)
            if self.index is tiny_index:
                self.switch(newer)
            return reply

    client = Client(broker := Switching(tiny_index))
    assert client.search([1, 0, 0, 0], 1)[0].id == "a"
    assert client.search([1, 0, 0, 0], 1)[0].id == "z"
    (timer,) = timers
    assert timer.interval == broker_module.GRACE_SECONDS == 60
    assert is_served(broker, tiny_index)
    timer.function(*timer.args)
    assert not is_served(broker, tiny_index)


def test_going_back_to_a_version_keeps_it(tiny_index, monkeypatch):
    timers = []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    broker = Broker(tiny_index)
    broker.switch(tiny_index.updated(delete=["a"]))
    broker.switch(tiny_index)
    for timer in timers:
        timer.function(*timer.args)
    assert Client(broker).search([1, 0, 0, 0], 1)[0].id == "a"


def test_overwriting_the_file_never_reaches_a_client(tiny_index, tmp_path):
    tiny_index.save(path := tmp_path / "a.nv")
    serving, opened = Broker(Index.open(path)), Index.open(path)
    path.write_bytes(bytes(path.stat().st_size // 2))
    assert Client(serving).search([0, 1, 0, 0], 1)[0].id == "b"
    with pytest.raises(DamagedIndexError):
        serving.switch(opened.updated(delete=["b"]))
    with pytest.raises(DamagedIndexError):
        Broker(opened)


def test_only_so_many_old_versions_are_kept(tiny_index, monkeypatch):
    monkeypatch.setattr(broker_module, "OLD_VERSIONS", 1)
    broker = Broker(tiny_index)
    for key, expected in ("a", True), ("b", False):
        broker.switch(broker.index.updated(delete=[key]))
        assert is_served(broker, tiny_index) == expected


def test_an_interrupted_request_does_not_hold_up_later_ones(monkeypatch):
    def interrupt(event):
        raise KeyboardInterrupt

    batcher, words = Batcher(lambda words, keys, bits: words, lambda vectors: None), np.ones((1, 4))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Event, "wait", interrupt)
        batcher(words, words, 24)
    assert batcher._queue == []
