"""Reading a request's body, up to a limit."""

from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request

from nearveil.web.gate import Refusal


async def read_body(request: Request, limit: int) -> bytes:
    """Return the whole body, or raise a `Refusal` if it is too long or is cut short."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        try:
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    break
            else:
                return bytes(body)
        except ClientDisconnect:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the request was cut short") from None
    raise Refusal(413, f"this request has at most {limit:,} bytes")
