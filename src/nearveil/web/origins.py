"""Which sites' pages may use a broker."""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from nearveil.errors import InputError
from nearveil.web import DEFAULT_PORTS, LOOPBACK
from nearveil.web.urls import parse_url

_LOOPBACK = rf"https?://({LOOPBACK}|[a-z0-9.-]+\.localhost)(:\d+)?"
_PREFLIGHT_SECONDS = 86_400


class Origins(CORSMiddleware):
    """Lets pages of the listed origins, and of loopback, read every reply, refusals included."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        super().__init__(
            app,
            allow_origins={as_browsers_write(origin) for origin in origins},
            allow_origin_regex=_LOOPBACK,
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization",),
            expose_headers=("Retry-After",),
            max_age=_PREFLIGHT_SECONDS,
        )

    def admits(self, headers: Headers) -> bool:
        """CORS only hides a reply. A page can still post a form, unless the broker refuses it."""
        origin = headers.get("origin")
        return (
            origin is None
            or self.is_allowed_origin(origin)
            or headers.get("sec-fetch-site") == "same-origin"
        )


def as_browsers_write(origin: str) -> str:
    """An origin in lower case, without a default port or a last slash."""
    if origin == "*":
        return origin
    url = parse_url(origin)
    if not url or url.credentials or url.path or url.has_query_or_fragment:
        raise InputError(
            "an origin is a scheme, a host and perhaps a port, as in https://news.example; "
            "give each in full, or * for any"
        )
    usual = url.given_port == DEFAULT_PORTS.get(url.scheme)
    return f"{url.scheme}://{url.host if usual else url.authority}"
