"""The client that users hold: it picks a transport, and turns text into vectors on the device."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from nearveil.errors import DamagedRecordError, EncoderMismatchError, InputError, WrongSpaceError
from nearveil.search.channel import Traffic, Transport
from nearveil.search.client import Hit, Searcher
from nearveil.search.conditions import Where, parse_where
from nearveil.search.space import Floats, Space, in_order
from nearveil.text import Encoder, load_encoder


class Client:
    """Searches a broker privately.

    Args:
        broker: A broker's URL, a `Broker` in this process, or any other transport.
        encoder: The text model's name or folder, if the index was not built with the default.
        timeout: Seconds to wait for a broker over HTTP.
        token: The broker's bearer token; NEARVEIL_TOKEN by default.
        ca_file: The certificates to trust for https, in place of the system's.
    """

    def __init__(
        self,
        broker: str | Transport,
        *,
        encoder: str | os.PathLike[str] | None = None,
        timeout: float = 30.0,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(broker, str):
            from nearveil.web.transport import HttpTransport

            broker = HttpTransport(broker, timeout, token=token, ca_file=ca_file)
        elif not hasattr(broker, "exchange"):
            raise InputError("a client takes a URL or a broker, as in Client(Broker(index))")
        self._searcher, self._model = Searcher(broker), encoder

    @property
    def traffic(self) -> Traffic:
        """The round trips and bytes of this client's searches so far."""
        return self._searcher.traffic

    def search(
        self, query: Any, k: int = 3, *, where: Where = None, distinct: str | bool = True
    ) -> list[Hit]:
        """Return the k items nearest a text, a list of tags or one vector, best first.

        Args:
            query: What to search for.
            k: How many hits to return. There may be fewer if a filter leaves few items.
            where: "FIELD=VALUE", "FIELD!=VALUE", a list of those, or a dict of the values wanted.
            distinct: The field of which each value may be hit once. True takes the one that the
                index was built with, if any, and False allows repeats.
        """
        return self._searcher.search(lambda space: self._vector(query, space), k, where, distinct)

    def search_each(
        self,
        queries: Iterable[Any],
        k: int = 3,
        *,
        where: Where = None,
        distinct: str | bool = True,
    ) -> Iterator[list[Hit]]:
        """Search for each query in turn. Prefer this to a loop of your own.

        A damaged record is raised only once every query has been sent. Stopping at it would tell a
        cheating broker which query had fetched the record that it damaged.
        """
        damage, conditions = None, parse_where(where)
        for query in queries:
            try:
                hits = self.search(query, k, where=conditions, distinct=distinct)
            except DamagedRecordError as error:
                damage = error
            if damage is None:
                yield hits
        if damage:
            raise damage

    @cached_property
    def _encoder(self) -> Encoder:
        return load_encoder(self._model)

    def _vector(self, query: Any, space: Space) -> Floats:
        if isinstance(query, Mapping):
            return _as_vector(in_order(space.names, query))
        if space.tags or _is_tags(query):
            vector = np.zeros(space.dimensions)
            vector[space.dimensions_of(_as_tags(query))] = 1
            return vector
        return self._encode(query, space) if isinstance(query, str) else _as_vector(query)

    def _encode(self, text: str, space: Space) -> Floats:
        if not text.strip():
            raise InputError("the query is empty; give some words to search for")
        if not space.encoder:
            raise WrongSpaceError(
                "this index was built from vectors, so it cannot be searched by text; "
                f"give a vector of {space.dimensions:,} dimensions"
            )
        if space.encoder != self._encoder.fingerprint:
            raise EncoderMismatchError(
                f"the index was built with the encoder of fingerprint {space.encoder[:12]}, and "
                f"this client has {self._encoder.name} ({self._encoder.fingerprint[:12]}); ask the "
                "broker's operator which model it uses, and name it with --encoder or encoder="
            )
        return np.asarray(self._encoder.encode([text])[0], np.float64)


def _is_tags(query: Any) -> bool:
    return isinstance(query, list | tuple | Set) and all(isinstance(tag, str) for tag in query)


def _as_tags(query: Any) -> list[str]:
    if isinstance(query, str):
        from nearveil.catalog.tags import split_tags

        query = split_tags(query.strip())
    tags = list(query) if isinstance(query, Iterable) else [query]
    if not all(isinstance(tag, str | Integral) for tag in tags):
        raise WrongSpaceError("this index was built from tags; give words or whole numbers")
    return [str(tag) for tag in tags]


def _as_vector(query: Any) -> Floats:
    try:
        vector = np.asarray(query.toarray() if hasattr(query, "toarray") else query)
    except ValueError:
        raise InputError("the query's rows differ in length; give one vector") from None
    if vector.dtype.kind not in "biuf":
        raise InputError("the query is neither a text nor a vector of real numbers, nor tags")
    if vector.ndim != 1 and vector.shape[:-1] != (1,):
        raise InputError(f"the query has shape {vector.shape}; search for one vector at a time")
    return vector.astype(np.float64).ravel()
