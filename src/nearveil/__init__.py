"""Private similarity search on one server: the broker learns neither the query nor the result.

    index = Index.build(vectors, metric="l2")
    hits = Client(Broker(index)).search(query, k=10)

Names load on first use, so that a client never imports the broker's compiler.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearveil.errors import (
    BrokerError,
    DamagedGalleryError,
    DamagedIndexError,
    DamagedRecordError,
    EncoderMismatchError,
    InputError,
    MessageError,
    NearveilError,
    UnmatchedFilterWarning,
)

if TYPE_CHECKING:
    from nearveil.advertising import AdClient
    from nearveil.advertising.slot.bundle import write_slot
    from nearveil.client.aio import AsyncClient
    from nearveil.client.blocking import Client
    from nearveil.identity.gallery.gallery import Gallery
    from nearveil.search.broker import Broker
    from nearveil.search.index import Index
    from nearveil.search.searcher.session import Hit
    from nearveil.tags import page_tag
    from nearveil.visits import read_visits

__all__ = [
    "AdClient",
    "AsyncClient",
    "Broker",
    "BrokerError",
    "Client",
    "DamagedGalleryError",
    "DamagedIndexError",
    "DamagedRecordError",
    "EncoderMismatchError",
    "Gallery",
    "Hit",
    "Index",
    "InputError",
    "MessageError",
    "NearveilError",
    "UnmatchedFilterWarning",
    "page_tag",
    "read_visits",
    "write_slot",
]

_HOMES = {
    "AdClient": "nearveil.advertising",
    "AsyncClient": "nearveil.client.aio",
    "Broker": "nearveil.search.broker",
    "Client": "nearveil.client.blocking",
    "Gallery": "nearveil.identity.gallery.gallery",
    "Hit": "nearveil.search.searcher.session",
    "Index": "nearveil.search.index",
    "page_tag": "nearveil.tags",
    "read_visits": "nearveil.visits",
    "write_slot": "nearveil.advertising.slot.bundle",
}

with suppress(ModuleNotFoundError):  # Only the distribution `nearveil-client` has this module.
    import_module("nearveil.slim")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearveil' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
