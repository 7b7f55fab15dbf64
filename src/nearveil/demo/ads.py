"""One private search of the sample ads, with a record of what reached the broker."""

import time
from dataclasses import dataclass
from importlib.resources import as_file, files

from nearveil.client.blocking import Client
from nearveil.client.http.transport import HttpTransport
from nearveil.demo.watcher import Watcher
from nearveil.search.broker import Broker
from nearveil.search.index import Index
from nearveil.search.searcher.session import Hit
from nearveil.search.wire.channel import Traffic
from nearveil.web.app import create_app
from nearveil.web.server import serving

PROFILE = "weekend hiking and camping in the mountains, looking for waterproof boots and a tent"


@dataclass(frozen=True)
class Match:
    """The result of the sample search, and what it cost."""

    items: int
    url: str
    hits: list[Hit]
    traffic: Traffic
    seconds: float
    seen: list[tuple[str, bytes]]
    """The step and the ciphertext of each request, as the broker received them."""


def match_sample_ads(profile: str) -> Match:
    with as_file(files("nearveil.demo") / "ads.csv") as catalogue:
        broker = Broker(Index.build(catalogue))
    broker.warm_up()
    watcher = Watcher(create_app(broker))
    with serving(watcher) as url:
        client = Client(HttpTransport(url, cache=False))
        client.search("warm up")  # so that the time shown leaves out loading the encoder
        watcher.requests.clear()
        client.traffic.reset()
        start = time.perf_counter()
        hits = client.search(profile)
        seconds = time.perf_counter() - start
    return Match(
        broker.index.report.items, url, hits, client.traffic, seconds, watcher.ciphertexts()
    )
