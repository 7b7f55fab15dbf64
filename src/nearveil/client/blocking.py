"""The client that users hold: each search blocks until its hits are in."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from nearveil.client.base import BaseClient
from nearveil.client.query import Rules, each_of, hits_of
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.searcher.session import Hit
from nearveil.search.wire.conditions import Where, parse_where
from nearveil.search.wire.steps import Transport


class Client(BaseClient[Searcher]):
    """Searches a broker privately.

    A search closes its connection before it reads what it fetched. Inside a `with` block, the
    connection is kept from one search to the next, and closed when the block ends.

    Args:
        broker: A broker's URL, the path of an index file, a `Broker` in this process, or any
            other transport.
        encoder: The text model that built the index, if not the default; see `load_encoder`.
        timeout: Seconds to wait for a broker over HTTP.
        token: The broker's bearer token; NEARVEIL_TOKEN by default.
        ca_file: The certificates to trust for https, in place of the system's.
    """

    def __enter__(self) -> Self:
        self._searcher.stay_connected = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._searcher.stay_connected = False
        self.close()

    def close(self) -> None:
        """Close any connection that is open. A later search opens a new one."""
        if hasattr(self._searcher.transport, "close"):
            self._searcher.transport.close()

    def search(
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

        Args:
            query: What to search for.
            k: How many hits to return. There are fewer if fewer items pass the filter.
            where: Rules such as "size=M", "size!=M" and "price<50", a list of those, or a dict.
            distinct: The field of which each value may be hit once. True takes the one that the
                index was built with, if any, and False allows repeats.
            min_score: Leave out hits that score less. The broker cannot tell.
            words: Whether a text's exact words count beside its vector. The broker cannot tell.
        """
        (hits,) = self.search_each(
            [query], k, where=where, distinct=distinct, min_score=min_score, words=words
        )
        return hits

    def search_each(
        self,
        queries: Iterable[Any],
        k: int = 3,
        *,
        where: Where = None,
        distinct: str | bool = True,
        min_score: float | None = None,
        words: bool = True,
    ) -> Iterator[list[Hit]]:
        """Search for every query, and then yield each one's hits. Prefer this to a loop.

        In a loop, the broker can time whatever happens between two searches, such as encoding the
        next text or handling the last hits. Here all of that comes before the first request or
        after the last. A damaged record is left out of its hits, and an empty query has none.
        Either is raised after the last yield.
        """
        rules = Rules(k, parse_where(where), distinct, words, min_score)
        wishes = [self._query(query, rules) for query in each_of(queries)]
        yield from hits_of(self._searcher.run(self._searcher.search(wishes, k)), rules)

    def _over_http(self, url: str, **options: Any) -> Searcher:
        from nearveil.client.http.transport import HttpTransport

        return Searcher(HttpTransport(url, **options))

    def _over(self, get_transport: Callable[[], Transport]) -> Searcher:
        return Searcher(get_transport())
