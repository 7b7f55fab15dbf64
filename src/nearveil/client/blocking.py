"""The ordinary client, whose searches block until their hits arrive."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from nearveil.client.base import BaseClient
from nearveil.client.query import Rules, each_of, hits_of
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.searcher.session import Hit, Outcome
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
            distinct: A field, to return only the best hit for each of its values. True uses the
                field that the index was built with as distinct, if any. False allows repeats.
            min_score: Hits that score less than this are left out.
            words: Whether a text's exact words count as well as its meaning.

        The broker learns k, and none of the other arguments.
        """
        rules = Rules(k, parse_where(where), distinct, words, min_score)
        (hits,) = hits_of(self._outcomes([query], rules), rules)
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
        """Search for all the queries, and then yield the hits of each, in order.

        Prefer this to calling `search` in a loop. There, the broker can time whatever happens
        between two searches, such as encoding the next text. Here all such work comes before the
        first request or after the last.

        A damaged record is left out of its query's hits, and an empty query gets no hits. The error
        for either is raised after the last yield.
        """
        rules = Rules(k, parse_where(where), distinct, words, min_score)
        yield from hits_of(self._outcomes(each_of(queries), rules), rules)

    def _outcomes(self, queries: Iterable[Any], rules: Rules) -> list[Outcome]:
        wishes = [self._query(query, rules) for query in queries]
        return self._searcher.run(self._searcher.search(wishes, rules.k))

    def _over_http(self, url: str, **options: Any) -> Searcher:
        from nearveil.client.http.transport import HttpTransport

        return Searcher(HttpTransport(url, **options))

    def _over(self, get_transport: Callable[[], Transport]) -> Searcher:
        return Searcher(get_transport())
