"""The demo's relay and ledger, and the routes that show their contents in the site's panel."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from nearveil.counting.ledger.app import create_app
from nearveil.counting.ledger.following import following
from nearveil.counting.ledger.money import places, total
from nearveil.counting.ledger.page import write_page
from nearveil.counting.ledger.publishers import add_publisher
from nearveil.counting.ledger.statement import Line, Selection, Statement
from nearveil.counting.relay import Relay
from nearveil.counting.relay.store import Store
from nearveil.search.index import Index
from nearveil.web.server import serving

RELAY_PATH = "/relay"
BATCH = 4
"""One page's three ads do not fill this batch, so a visitor can see the reports wait."""
_ROWS = 5
_LOG = logging.getLogger("nearveil")


@contextmanager
def counting(index: Index, broker_url: str, folder: Path) -> Iterator[list[BaseRoute]]:
    """Run a ledger and a relay, and yield the routes that they add to the publisher's site.

    A real site would mount only the relay. The other routes show data that is normally private.
    """
    index_file, relay_file, page = folder / "ads.nv", folder / "relay.db", folder / "report.html"
    index.save(index_file)
    with ExitStack() as stack:
        follower = stack.enter_context(following(index_file, folder / "ledger.db", _LOG.warning))
        books = follower.ledger.store
        relay = Relay(
            broker=broker_url,
            ledger=stack.enter_context(serving(create_app(follower))),
            token=add_publisher(books, "Spare Hours"),
            store=relay_file,
            batch=BATCH,
        )
        stack.enter_context(closing(relay)).start()
        held = Store(relay_file, create=False)

        def counts(request: Request) -> Response:
            backlog = held.backlog()
            with books.reading() as db:
                lines = Statement(db, Selection()).lines("ad")
            shown = {
                "batch": BATCH,
                "waiting": [report[:2].hex() for report in backlog.waiting],
                "isSending": backlog.full_batches > 0,
                "rows": _rows(lines),
            }
            return JSONResponse(shown, headers={"Cache-Control": "no-store"})

        def report(request: Request) -> Response:
            with books.reading() as db:
                write_page(Statement(db, Selection()), page)
            return HTMLResponse(page.read_bytes())

        yield [Mount(RELAY_PATH, relay), Route("/counts", counts), Route("/report", report)]


def _rows(lines: list[Line]) -> list[list[Any]]:
    """Return a row for each top ad, clicked ones first, then one for the rest and the total."""
    lines = sorted(lines, key=lambda line: not line.clicks)
    digits = max((places(line.spend) for line in lines), default=2)
    named = lines if len(lines) <= _ROWS else lines[: _ROWS - 1]
    groups = [(line.names["title"], [line]) for line in named]
    if rest := lines[len(named) :]:
        groups.append((f"{len(rest)} more ads", rest))
    groups.append(("Total", lines))
    return [
        [
            name,
            sum(line.impressions for line in group),
            sum(line.clicks for line in group),
            f"{total(line.spend for line in group):.{digits}f}",
        ]
        for name, group in groups
    ]
