"""The relay as an ASGI application. It logs no request."""

import asyncio
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from nearveil import limits
from nearveil.ads.reporting import NOTICE_PATH, REPORT_BYTES, REPORTS_PATH
from nearveil.client.http.transport import HttpTransport
from nearveil.counting.relay.errands import BrokerErrand, Errands, LedgerErrand, Troubles
from nearveil.counting.relay.store import Store, StoreFullError, split_reports
from nearveil.errors import InputError, UnavailableError
from nearveil.search.wire.http import HEALTH_PATH, LEDGER, checked_token
from nearveil.web.bodies import read_body
from nearveil.web.gate import Gate, Refusal
from nearveil.web.policy import DEFAULT_POLICY, Policy

_LOG = logging.getLogger("nearveil")
_REREAD_SECONDS = 0.2
_FIRST_NOTICE_TRIES = 10
_FULL_SECONDS = 60


class Relay:
    """An ASGI application, to run under any server or to mount under a path in a larger one.

    Any number of workers on one machine may share a store. The background threads start with the
    ASGI lifespan or the first request, so it is safe to create a relay before a server forks.

    Args:
        broker: The broker's URL. Its token, if it needs one, is read from NEARVEIL_TOKEN.
        ledger: The ledger's URL.
        token: The publisher's token for the ledger.
        store: The relay's SQLite file, which is created if it does not exist.
        batch: The number of reports in a batch. The ledger learns each batch's totals.
        store_megabytes: The size of the store at which reports are refused.
        versions_per_hour: The most new versions of the index to approve in an hour, on average.
        ledger_key: The ledger's public key in hex. By default, the first key seen is trusted.
        policy: The sites whose pages may report, the trusted proxies and each address's rate.
        tell: A function that receives a line of text when something fails. The default logs it.
    """

    def __init__(
        self,
        *,
        broker: str,
        ledger: str,
        token: str,
        store: str | os.PathLike[str],
        batch: int = limits.USUAL_BATCH,
        store_megabytes: int = limits.USUAL_STORE_MEGABYTES,
        versions_per_hour: int = limits.USUAL_VERSIONS_PER_HOUR,
        ledger_key: str | None = None,
        policy: Policy = DEFAULT_POLICY,
        tell: Callable[[str], None] = _LOG.warning,
    ) -> None:
        if not isinstance(batch, int) or not 1 <= batch <= limits.BATCH_REPORTS:
            raise InputError(
                f"the batch is {batch!r}; choose 1 to {limits.BATCH_REPORTS:,} reports"
            )
        if not store_megabytes * 10**6 >= 3 * batch * REPORT_BYTES:
            raise InputError(
                f"a store of {store_megabytes} MB cannot hold three batches; "
                "raise --store-megabytes (store_megabytes=)"
            )
        if not versions_per_hour >= 1:
            raise InputError(f"versions_per_hour is {versions_per_hour}; give 1 or more")
        if ledger_key is not None and not re.fullmatch("[0-9a-fA-F]{64}", ledger_key):
            raise InputError("the ledger's key is 64 hexadecimal digits; ask its operator for it")
        to_broker = HttpTransport(broker, cache=False)
        to_ledger = HttpTransport(ledger, token=checked_token(token), cache=False, party=LEDGER)
        self._gate = Gate(self._route, policy)
        self._store = Store(Path(store), batch, store_megabytes * 10**6)
        troubles = Troubles(tell)
        self._errands = Errands(
            BrokerErrand(to_broker, self._store, versions_per_hour),
            LedgerErrand(to_ledger, self._store, bytes.fromhex(ledger_key) if ledger_key else None),
            self._store,
            troubles,
        )
        self._commits = _GroupCommits(self._store, troubles)
        self._notice, self._notice_due = b"", 0.0

    def start(self) -> None:
        """Contact the ledger and the broker now, and start this process's background threads.

        It raises `InputError` for a wrong token or key. Without this call, those are only logged.
        """
        self._errands.check()
        self._errands.start()

    def close(self) -> None:
        """Stop the background threads. Nothing is lost if this is never called."""
        self._errands.stop()
        self._store.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._errands.start()
        if scope["type"] == "http":
            await self._gate(scope, receive, send)
        elif scope["type"] == "lifespan":
            while (await receive())["type"] == "lifespan.startup":
                await send({"type": "lifespan.startup.complete"})
            self.close()
            await send({"type": "lifespan.shutdown.complete"})

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Route a request by hand, since a mounted Starlette router's 404s lack CORS headers."""
        # Any prefix will do. Behind a proxy, the path need not even start with `root_path`.
        known = filter(scope["path"].endswith, (REPORTS_PATH, NOTICE_PATH, HEALTH_PATH))
        request = scope["method"], next(known, None)
        if request == ("POST", REPORTS_PATH):
            response = await self._take_reports(Request(scope, receive))
        elif request == ("GET", NOTICE_PATH):
            headers = {"Cache-Control": "no-store"}
            response = Response(await self._latest_notice(), 200, headers, "application/json")
        elif request == ("GET", HEALTH_PATH):
            await self._latest_notice()
            response = JSONResponse({"status": "ok"})
        else:
            reason = f"a relay answers GET {NOTICE_PATH} and POST {REPORTS_PATH}"
            raise Refusal(HTTPStatus.NOT_FOUND, reason)
        await response(scope, receive, send)

    async def _take_reports(self, request: Request) -> Response:
        body = await read_body(request, limits.REQUEST_REPORTS * REPORT_BYTES)
        if not body or len(body) % REPORT_BYTES:
            reason = f"send one or more reports of {REPORT_BYTES} bytes each, end to end"
            raise Refusal(HTTPStatus.BAD_REQUEST, reason)
        try:
            # Other requests share this commit, so a cancelled request must not cancel it.
            await asyncio.shield(asyncio.wrap_future(self._commits.add(split_reports(body))))
        except StoreFullError as error:
            raise Refusal(503, str(error), retry_after=_FULL_SECONDS) from None
        except UnavailableError:
            raise Refusal(503, "the relay cannot use its store just now", retry_after=1) from None
        return Response(status_code=HTTPStatus.NO_CONTENT)

    async def _latest_notice(self) -> bytes:
        """Return the notice from the store, where another worker may be the one updating it."""
        for _ in range(_FIRST_NOTICE_TRIES):
            if (now := time.monotonic()) >= self._notice_due:
                self._notice_due = now + _REREAD_SECONDS
                with suppress(UnavailableError):
                    vouched = await asyncio.to_thread(self._store.vouched)
                    if notice := vouched.notice(time.time()):
                        self._notice = msgspec.json.encode(notice)
            if self._notice:
                return self._notice
            await asyncio.sleep(_REREAD_SECONDS)
        reason = "the relay has not yet heard from both the ledger and the broker"
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, retry_after=1)


class _GroupCommits:
    """Writes reports to the store. All those that arrive during one commit share the next."""

    def __init__(self, store: Store, troubles: Troubles) -> None:
        self._store, self._troubles = store, troubles
        self._writer, self._joining = ThreadPoolExecutor(1, "nearveil-store"), threading.Lock()
        self._group: list[bytes] = []

    def add(self, reports: list[bytes]) -> Future[None]:
        """Queue the reports, and return a future that completes once they are on disk."""
        with self._joining:
            if not self._group:
                self._committed = self._writer.submit(self._commit)
            self._group += reports
            return self._committed

    def _commit(self) -> None:
        with self._joining:
            group, self._group = self._group, []
        with self._troubles.noting("store reports"):
            self._store.add(group)
