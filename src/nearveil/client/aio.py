"""The client for asyncio programs. Its event loop waits on sockets, and threads do the rest."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any, Self

from nearveil.client.async_searcher import AsyncSearcher
from nearveil.client.base import BaseClient
from nearveil.client.http.async_transport import AsyncHttpTransport
from nearveil.client.query import Rules, each_of, hits_of
from nearveil.client.threaded import ThreadedTransport
from nearveil.search.searcher.session import Hit
from nearveil.search.wire.conditions import Where, parse_where
from nearveil.search.wire.steps import Transport


class AsyncClient(BaseClient[AsyncSearcher]):
    """Searches a broker privately from asyncio. Its arguments are those of `Client`.

    Any number of tasks may share one client. Up to 32 searches are in flight, and the others wait
    their turn. A search is safe to cancel. Inside an `async with` block, connections are kept from
    one search to the next, and closed when the block ends.
    """

    async def __aenter__(self) -> Self:
        self._searcher.stay_connected = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._searcher.stay_connected = False
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections that no search is using. A later search opens a new one."""
        await self._searcher.transport.close()

    async def search(
        self,
        query: Any,
        k: int = 3,
        *,
        where: Where = None,
        distinct: str | bool = True,
        min_score: float | None = None,
        words: bool = True,
    ) -> list[Hit]:
        """Return the k items nearest a text, a list of tags or one vector, best first.

        The arguments are those of `Client.search`.
        """
        results = self.search_each(
            [query], k, where=where, distinct=distinct, min_score=min_score, words=words
        )
        (hits,) = [hits async for hits in results]
        return hits

    async def search_each(
        self,
        queries: Iterable[Any] | AsyncIterable[Any],
        k: int = 3,
        *,
        where: Where = None,
        distinct: str | bool = True,
        min_score: float | None = None,
        words: bool = True,
    ) -> AsyncIterator[list[Hit]]:
        """Search for all the queries, and then yield the hits of each, like `Client`."""
        rules, searcher = Rules(k, parse_where(where), distinct, words, min_score), self._searcher
        # Each query is made before the next is taken, since an iterator may reuse its buffer.
        wishes = [
            await searcher.prepare(partial(self._query, query, rules))
            async for query in _each(queries)
        ]
        for hits in hits_of(await searcher.run(searcher.search(wishes, k)), rules):
            yield hits

    def _over_http(self, url: str, **options: Any) -> AsyncSearcher:
        return AsyncSearcher(AsyncHttpTransport(url, **options))

    def _over(self, get_transport: Callable[[], Transport]) -> AsyncSearcher:
        return AsyncSearcher(ThreadedTransport(get_transport))


async def _each(queries: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[Any]:
    if isinstance(queries, AsyncIterable):
        async for query in queries:
            yield query
    else:
        for query in each_of(queries):
            yield query
