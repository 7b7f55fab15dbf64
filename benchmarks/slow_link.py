"""A relay on loopback that behaves like a phone's link. It leaves out TCP's slow start."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from time import monotonic
from urllib.parse import urlsplit

ROUND_TRIP_SECONDS = 0.04
UP_BITS_A_SECOND, DOWN_BITS_A_SECOND = 10e6, 50e6


async def carry(reader, writer, rate, not_before):
    """Each piece arrives half a round trip after the link has had time to send it."""
    loop, free_at = asyncio.get_running_loop(), not_before
    with suppress(ConnectionError):
        while piece := await reader.read(1 << 14):
            free_at = max(free_at, monotonic()) + 8 * len(piece) / rate
            loop.call_at(free_at + ROUND_TRIP_SECONDS / 2, writer.write, piece)
    loop.call_at(max(free_at, monotonic()) + ROUND_TRIP_SECONDS, writer.close)


@contextmanager
def slow_link(url):
    """Yield a URL that leads to the same broker. A new connection costs one more round trip."""

    async def join(near_reader, near_writer):
        connected_at = monotonic() + ROUND_TRIP_SECONDS
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(
            carry(near_reader, far_writer, UP_BITS_A_SECOND, connected_at),
            carry(far_reader, near_writer, DOWN_BITS_A_SECOND, connected_at),
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
