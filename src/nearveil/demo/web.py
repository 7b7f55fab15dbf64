"""A sample publisher's site, and a broker of the sample ads on another origin."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from nearveil.demo.pages import SITE, site_pages
from nearveil.demo.watcher import Watcher
from nearveil.search.broker import Broker
from nearveil.search.index import Index
from nearveil.web.app import create_app
from nearveil.web.server import serving

_ROUND_TRIPS = 2
_BYTES_SHOWN = 64 * 28
# Any port, since a worker keeps its policy while a tab is open and the next run's broker moves.
_POLICY = (
    b"default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; "
    b"connect-src 'self' http://127.0.0.1:*; "
    b"require-trusted-types-for 'script'; trusted-types nearveil"
)


@contextmanager
def demo_site(progress: Progress = silent) -> Iterator[ASGIApp]:
    """Yield the publisher's application, while its broker runs on a free loopback port."""
    with TemporaryDirectory() as folder:
        write_slot(folder, progress=progress)
        broker = Broker(sample_index(progress))
        progress("Starting the broker", 0, 1)
        broker.warm_up()
        progress("Starting the broker", 1, 1)
        watcher = Watcher(create_app(broker), most=16)
        with serving(watcher) as broker_url:
            yield StrictPolicy(publisher(site_pages(broker_url), Path(folder), watcher))


def sample_index(progress: Progress = silent) -> Index:
    """The sample ads, each with its picture inside its record."""
    ads, pictures = pl.read_csv(SITE.parent / "ads.csv"), pl.read_csv(SITE / "pictures.csv")
    catalogue = ads.join(pictures, on="id", maintain_order="left")
    return Index.build(catalogue, filters=["category", "country"], progress=progress)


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
