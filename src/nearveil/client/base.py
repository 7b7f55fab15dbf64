"""What the blocking client and the asynchronous one have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from nearveil.client.query import Rules, SearchInput
from nearveil.errors import InputError
from nearveil.search.searcher.dialogue import Dialogue
from nearveil.search.wire.channel import Traffic
from nearveil.search.wire.steps import Transport
from nearveil.text import Encoder, EncoderLike, load_encoder

_Searcher = TypeVar("_Searcher", bound=Dialogue)


class BaseClient(ABC, Generic[_Searcher]):
    """Connects to a broker and prepares queries. `Client` describes the arguments."""

    def __init__(
        self,
        broker: str | os.PathLike[str] | Transport,
        *,
        encoder: EncoderLike = None,
        timeout: float = 30.0,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._model = encoder
        if isinstance(broker, str) and "://" in broker:
            self._searcher = self._over_http(broker, timeout=timeout, token=token, ca_file=ca_file)
        elif isinstance(broker, str | os.PathLike):
            if not os.path.lexists(broker):
                name = "" if "@" in os.fspath(broker) else f" {broker}"  # it may hold a password
                raise InputError(
                    f"there is no index file{name}, "
                    "and a broker's URL looks like http://127.0.0.1:8400"
                )
            self._searcher = self._over(partial(_broker_of_file, broker))
        elif hasattr(broker, "exchange"):
            self._searcher = self._over(lambda: broker)
        else:
            raise InputError(
                "a client takes a URL, an index file or a broker, as in Client(Broker(index))"
            )

    @property
    def traffic(self) -> Traffic:
        """The round trips and bytes of this client's searches so far."""
        return self._searcher.traffic

    @abstractmethod
    def _over_http(self, url: str, **options: Any) -> _Searcher:
        """Return a searcher for the broker at this URL."""

    @abstractmethod
    def _over(self, get_transport: Callable[[], Transport]) -> _Searcher:
        """Return a searcher that uses a blocking transport. `get_transport` may be slow."""

    def _query(self, given: Any, rules: Rules) -> SearchInput:
        return SearchInput(given, rules, lambda: self._encoder)

    @cached_property
    def _encoder(self) -> Encoder:
        return load_encoder(self._model)


def _broker_of_file(path: str | os.PathLike[str]) -> Transport:
    from nearveil.search.broker import Broker
    from nearveil.search.index import Index

    return Broker(Index.open(path))
