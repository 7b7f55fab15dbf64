"""Saying no to a request."""

import math

from starlette.responses import PlainTextResponse, Response


class Refusal(Exception):
    """Raised anywhere below the gate, which sends it as one line of text."""

    def __init__(self, status: int, reason: str, *, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after

    def response(self) -> Response:
        headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        if self.retry_after:
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return PlainTextResponse(str(self), self.status, headers)
