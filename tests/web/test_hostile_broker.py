"""The client's transports against servers that break every rule."""

import asyncio
import gzip
import socket
import threading
import time
import tracemalloc
from contextlib import suppress

import pytest

from nearveil import BrokerError, InputError, MessageError
from nearveil.client.http.async_transport import AsyncHttpTransport

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
GOOD = OK + b"Content-Length: 4\r\n\r\ngood"
BOMB = gzip.compress(bytes(900_000))


def endless(start, piece, pause=0):
    def pieces():
        yield start
        end = time.monotonic() + 20  # a client with no deadline fails, rather than hangs
        while time.monotonic() < end:
            time.sleep(pause)
            yield piece

    return pieces


@pytest.fixture
def mock(stack):
    """Answers each connection's first request with the pieces that `reply` gives, and closes."""

    def start(reply):
        listener, heard = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []

        def run():
            with suppress(OSError):
                while connection := listener.accept()[0]:
                    with connection, suppress(OSError):
                        heard.append(connection.recv(65_536))
                        for piece in reply():
                            connection.sendall(piece)

        threading.Thread(target=run, daemon=True).start()
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        return f"http://127.0.0.1:{listener.getsockname()[1]}", heard

    return start


BLOCK = b"x" * 50_000
CASES = {
    "endless body": (endless(OK + b"\r\n", BLOCK), "longer than"),
    "huge length": (endless(OK + b"Content-Length: 99999999999999\r\n\r\n", BLOCK), "longer than"),
    "huge chunk": (endless(CHUNKED + b"ffffffffffff\r\n", BLOCK), "longer than"),
    "negative chunk": (endless(CHUNKED + b"-1\r\n", BLOCK), "not HTTP"),
    "endless header": (endless(OK + b"a: ", BLOCK), "not HTTP"),
    "endless headers": (endless(OK, b"a: b\r\n" * 1000), "not HTTP"),
    "endless trailers": (endless(CHUNKED + b"0\r\n", b"a: b\r\n" * 1000), "not HTTP"),
    "endless refusal": (endless(b"HTTP/1.1 500 No\r\n\r\n\x1b[2J", BLOCK), r"500 \('\\x1b"),
    "endless interim replies": (endless(b"", b"HTTP/1.1 100 Go\r\n\r\n" * 100), "timed out"),
    "dripping header": (endless(OK + b"a: ", b"x", 0.05), "timed out"),
    "dripping body": (endless(OK + b"\r\n", b"x", 0.05), "timed out"),
    "garbage": (lambda: [bytes(range(256)) + b"\r\n\r\n"], "not HTTP"),
    "long length": (lambda: [OK + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n"], "not HTTP"),
    "upgrade": (lambda: [b"HTTP/1.1 101 Go\r\nUpgrade: x\r\n\r\n"], "not HTTP"),
    "cut short": (lambda: [GOOD[:-1]], "closed before"),
    "nothing": (list, "closed before"),
    "always busy": (lambda: [b"HTTP/1.1 429 No\r\nRetry-After: 0\r\n\r\n"], "429|timed out"),
    "busy for days": (lambda: [b"HTTP/1.1 503 No\r\nRetry-After: 999999\r\n\r\n"], "503"),
    "busy for nan": (lambda: [b"HTTP/1.1 503 No\r\nRetry-After: nan\r\n\r\n"], "503"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_reply_ends_in_our_error_with_little_memory(connect, mock, case):
    reply, message = CASES[case]
    transport = connect(mock(reply)[0], 0.25 if "timed out" in message else 10)
    tracemalloc.start()
    try:
        with pytest.raises((BrokerError, MessageError), match=message):
            transport.exchange(b"query", 1000)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_compressed_reply_is_not_inflated(connect, mock):
    url, _ = mock(lambda: [OK + b"Content-Encoding: gzip\r\n\r\n" + BOMB])
    assert connect(url).exchange(b"query", 1000) == BOMB


def test_a_broker_that_does_not_read(connect):
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(BrokerError, match="timed"):
        connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", 0.2).exchange(bytes(1 << 25), 9)


def test_a_refusal_is_read_though_the_broker_closed_on_the_body(connect, mock):
    url, _ = mock(lambda: [b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"])
    with pytest.raises(BrokerError, match="status 413"):
        connect(url).exchange(bytes(1 << 25), 9)


@pytest.mark.parametrize("parting", [b"", b"HTTP/1.1 408 Bye\r\nContent-Length: 0\r\n\r\n"])
def test_a_kept_connection_that_was_closed_fails_nothing(connect, mock, parting):
    def reply():
        yield GOOD
        time.sleep(0.05)  # so that the next request is already on its way
        yield parting

    url, heard = mock(reply)
    transport = connect(url)
    assert [transport.exchange(b"query", 9) for _ in range(3)] == [b"good"] * 3
    assert len(heard) == 3


def test_a_reply_that_breaks_off_is_asked_for_once_more(connect, mock):
    replies = iter([GOOD[:-2], GOOD])
    url, _ = mock(lambda: [next(replies)])
    assert connect(url).exchange(b"query", 9) == b"good"


def test_a_token_is_not_sent_in_the_clear(connect, mock, monkeypatch):
    url, heard = mock(lambda: [b"HTTP/1.1 401 No\r\n\r\n"])
    resolve, token = socket.getaddrinfo, "0123456789abcdef"
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    url = url.replace("127.0.0.1", "127.0.0.1.example")
    with pytest.raises(InputError, match="in the clear"):
        connect(url, token=token)
    monkeypatch.setenv("NEARVEIL_TOKEN", token)
    with pytest.raises(BrokerError, match="https://"):
        connect(url).manifest(fresh=True)
    assert [token.encode() in request for request in heard] == [False]


def test_a_flood_leaves_the_event_loop_a_turn_between_reads(mock):
    url, _ = mock(endless(b"", b"HTTP/1.1 100 Go\r\n\r\n" * 10_000))
    turns, turn_of_each_read = [], []

    async def count_turns():
        loop = asyncio.get_running_loop()
        receive = loop.sock_recv
        loop.sock_recv = lambda *given: turn_of_each_read.append(len(turns)) or receive(*given)
        flooded = asyncio.create_task(AsyncHttpTransport(url).exchange(b"query", 9))
        while len(turn_of_each_read) < 5 and not flooded.done():
            turns.append(await asyncio.sleep(0))
        flooded.cancel()

    asyncio.run(count_turns())
    assert len(set(turn_of_each_read)) == len(turn_of_each_read) >= 5
