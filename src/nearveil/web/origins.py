"""Which sites' pages may use a broker."""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from nearveil.errors import InputError
from nearveil.web import DEFAULT_PORTS, LOOPBACK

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
    try:
        url = parse_url(origin)
    except LocationParseError:
        url = Url()
    extra = url.auth or url.query or url.fragment or url.path not in (None, "/")
    if not url.scheme or not url.host or "*" in url.host or extra:
        raise InputError(
            "an origin is a scheme, a host and perhaps a port, as in https://news.example; "
            "give each in full, or * for any"
        )
    port = None if url.port == DEFAULT_PORTS.get(url.scheme) else url.port
    return Url(url.scheme, host=url.host, port=port).url
