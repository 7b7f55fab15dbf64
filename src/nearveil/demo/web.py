"""A sample publisher's site, with a broker, a ledger and a shop on origins of their own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearveil.advertising.slot.bundle import write_slot
from nearveil.core.work import Progress, silent
from nearveil.demo.counting import RELAY_PATH, counting
from nearveil.demo.pages import SITE, site_pages
from nearveil.demo.shop import SAMPLE_SHOP, shop
from nearveil.demo.watcher import Watcher
from nearveil.search.broker import Broker
from nearveil.search.index import Index
from nearveil.search.wire.http import QUERY_PATH
from nearveil.web.app import create_app
from nearveil.web.server import serving

_ROUND_TRIPS = 2
_BYTES_SHOWN = 64 * 11
# It allows any port, since an open tab keeps the policy and the broker's port changes on each run.
_POLICY = (
    b"default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; "
    b"connect-src 'self' http://127.0.0.1:*; "
    b"require-trusted-types-for 'script'; trusted-types nearveil"
)


@contextmanager
def demo_site(progress: Progress = silent) -> Iterator[ASGIApp]:
    """Yield the publisher's application, while the other parties run on free loopback ports."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="nearveil-demo-")))
        write_slot(folder / "slot", progress=progress)
        # Calling the shop `localhost` makes it a separate site, which shares no cookies.
        shop_url = stack.enter_context(serving(shop(sample_ads())))
        index = sample_index(progress, shop_url.replace("127.0.0.1", "localhost"))
        progress("Starting the broker, the ledger and the relay", 0, 1)
        broker = Broker(index)
        broker.warm_up()
        # The relay asks every second, which would push the queries out of the watcher's memory.
        watcher = Watcher(create_app(broker), most=16, only=QUERY_PATH)
        broker_url = stack.enter_context(serving(watcher))
        counting_routes = stack.enter_context(counting(index, broker_url, folder))
        site = publisher(site_pages(broker_url, RELAY_PATH), folder / "slot", watcher)
        progress("Starting the broker, the ledger and the relay", 1, 1)
        yield Starlette(routes=[*counting_routes, Mount("/", StrictPolicy(site))])


def sample_ads() -> pl.DataFrame:
    """Return the sample ads, each with a picture, a campaign, and a CPC or CPM bid."""
    ads = pl.read_csv(SITE.parent / "ads.csv").drop("bid")
    for name in "campaigns.csv", "pictures.csv":
        ads = ads.join(pl.read_csv(SITE / name), on="id", maintain_order="left")
    return ads


def sample_index(progress: Progress = silent, shop_url: str = SAMPLE_SHOP) -> Index:
    ads = sample_ads().with_columns(pl.col("link").str.replace(SAMPLE_SHOP, shop_url, literal=True))
    return Index.build(ads, filters=["category", "country"], progress=progress)


def publisher(pages: dict[str, str], slot_folder: Path, broker: Watcher) -> Starlette:
    async def page(request: Request) -> Response:
        return HTMLResponse(pages[request.url.path])

    async def seen(request: Request) -> Response:
        return JSONResponse(
            [
                {"step": step, "size": len(body), "start": body[:_BYTES_SHOWN].hex()}
                for step, body in broker.ciphertexts()[-_ROUND_TRIPS:]
            ]
        )

    routes = [
        *(Route(path, page) for path in pages),
        Route("/seen", seen),
        Mount("/nearveil", StaticFiles(directory=slot_folder)),
        Mount("/", StaticFiles(directory=SITE)),
    ]
    return Starlette(routes=routes)


class StrictPolicy:
    """Sends a strict Content-Security-Policy, to show that the slot works under one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = (b"content-security-policy", _POLICY)
                message["headers"] = [*message["headers"], policy]
            await send(message)

        await self._app(scope, receive, sending)
