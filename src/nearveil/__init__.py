"""Private search, private ads, and identity from browsing logs.

Search a catalogue, and the broker learns neither the query nor the result:

    hits = Client(Broker(Index.build("products.csv"))).search("waterproof boots")

Choose ads for a history that never leaves this computer:

    client = AdClient("http://127.0.0.1:8400")
    client.read("history.csv")
    ads = client.ads(3)

Tell whether today's browsing is each account owner's:

    with Gallery("staff.db") as gallery:
        gallery.enroll("march.log")
        verdicts = gallery.verify("today.log")

Names load on first use, so a program that only searches a URL never imports Numba or Polars.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from nearveil.core.lazy import lazy_names
from nearveil.errors import (
    BrokerError,
    DamagedGalleryError,
    DamagedIndexError,
    DamagedRecordError,
    EncoderMismatchError,
    InputError,
    MessageError,
    MissingPackageError,
    NearveilError,
    RelayWarning,
    UnavailableError,
    UnmatchedFilterWarning,
    WrongSpaceError,
)

if TYPE_CHECKING:
    from nearveil.ads.choose import Ad
    from nearveil.ads.profile import Profile
    from nearveil.ads.targeting import Targeting
    from nearveil.advertising.ad_client import AdClient
    from nearveil.advertising.history import read_history
    from nearveil.advertising.pages import make_page
    from nearveil.advertising.profile_file import erase_profile, open_profile
    from nearveil.advertising.slot.bundle import write_slot
    from nearveil.catalog import read_catalog
    from nearveil.client.aio import AsyncClient
    from nearveil.client.blocking import Client
    from nearveil.counting.relay import Relay
    from nearveil.identity.gallery.gallery import Gallery
    from nearveil.identity.gallery.results import Identification, Verification
    from nearveil.identity.monitor.incidents import Incident
    from nearveil.identity.synthetic import generate_visits
    from nearveil.search.broker import Broker
    from nearveil.search.index import Index
    from nearveil.search.searcher.session import Hit
    from nearveil.tags import page_tag, with_tag
    from nearveil.text import load_encoder
    from nearveil.text.encoder import Encoder
    from nearveil.text.function import FunctionEncoder
    from nearveil.visits import read_visits, scan_visits
    from nearveil.visits.genres import Genres
    from nearveil.web.app import create_app
    from nearveil.web.policy import Policy

__version__ = "0.2.0"

__all__ = [
    "Ad",
    "AdClient",
    "AsyncClient",
    "Broker",
    "BrokerError",
    "Client",
    "DamagedGalleryError",
    "DamagedIndexError",
    "DamagedRecordError",
    "Encoder",
    "EncoderMismatchError",
    "FunctionEncoder",
    "Gallery",
    "Genres",
    "Hit",
    "Identification",
    "Incident",
    "Index",
    "InputError",
    "MessageError",
    "MissingPackageError",
    "NearveilError",
    "Policy",
    "Profile",
    "Relay",
    "RelayWarning",
    "Targeting",
    "UnavailableError",
    "UnmatchedFilterWarning",
    "Verification",
    "WrongSpaceError",
    "create_app",
    "erase_profile",
    "generate_visits",
    "load_encoder",
    "make_page",
    "open_profile",
    "page_tag",
    "read_catalog",
    "read_history",
    "read_visits",
    "scan_visits",
    "with_tag",
    "write_slot",
]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "Ad": "nearveil.ads.choose",
        "AdClient": "nearveil.advertising.ad_client",
        "Incident": "nearveil.identity.monitor.incidents",
        "AsyncClient": "nearveil.client.aio",
        "Broker": "nearveil.search.broker",
        "Client": "nearveil.client.blocking",
        "Encoder": "nearveil.text.encoder",
        "FunctionEncoder": "nearveil.text.function",
        "Gallery": "nearveil.identity.gallery.gallery",
        "Genres": "nearveil.visits.genres",
        "Hit": "nearveil.search.searcher.session",
        "Identification": "nearveil.identity.gallery.results",
        "Index": "nearveil.search.index",
        "Policy": "nearveil.web.policy",
        "Profile": "nearveil.ads.profile",
        "Relay": "nearveil.counting.relay",
        "Targeting": "nearveil.ads.targeting",
        "Verification": "nearveil.identity.gallery.results",
        "create_app": "nearveil.web.app",
        "erase_profile": "nearveil.advertising.profile_file",
        "generate_visits": "nearveil.identity.synthetic",
        "load_encoder": "nearveil.text",
        "make_page": "nearveil.advertising.pages",
        "open_profile": "nearveil.advertising.profile_file",
        "page_tag": "nearveil.tags",
        "read_catalog": "nearveil.catalog",
        "read_history": "nearveil.advertising.history",
        "read_visits": "nearveil.visits",
        "scan_visits": "nearveil.visits",
        "with_tag": "nearveil.tags",
        "write_slot": "nearveil.advertising.slot.bundle",
    },
)

with suppress(ModuleNotFoundError):  # Only the distribution `nearveil-client` has this module.
    import_module("nearveil.slim")
