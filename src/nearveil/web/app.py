"""The broker as an ASGI application. It logs nothing and remembers nothing."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from nearveil.errors import MessageError, StaleManifestError
from nearveil.search.broker import Broker
from nearveil.web import MANIFEST_PATH, MEDIA_TYPE, QUERY_PATH
from nearveil.web.origins import Origins
from nearveil.web.policy import Policy

_DEFAULT_POLICY = Policy()


def create_app(broker: Broker, policy: Policy = _DEFAULT_POLICY) -> ASGIApp:
    """An application to run under any ASGI server, or to mount in a larger one."""
    workers = ThreadPoolExecutor(os.cpu_count(), "nearveil")

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok", "index": broker.index.version})

    async def manifest(request: Request) -> Response:
        return Response(
            broker.manifest(), media_type=MEDIA_TYPE, headers={"Cache-Control": "no-cache"}
        )

    async def query(request: Request) -> Response:
        body = await _read_body(request, broker.request_limit)
        try:
            reply = await asyncio.get_running_loop().run_in_executor(workers, broker.answer, body)
        except StaleManifestError as error:
            raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
        except MessageError as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
        return Response(reply, media_type=MEDIA_TYPE, headers={"Cache-Control": "no-store"})

    routes = [
        Route("/healthz", health),
        Route(MANIFEST_PATH, manifest),
        Route(QUERY_PATH, query, methods=["POST"]),
    ]
    return Origins(Starlette(routes=routes), policy.origins)


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"a request to this index has at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the request was cut short") from None
    return b"".join(chunks)
