"""Which sites' pages may use a broker."""

from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from nearveil.errors import InputError

_LOOPBACK = r"https?://(([a-z0-9-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?"
_DEFAULT_PORTS = {"http": 80, "https": 443}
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
    port = None if url.port == _DEFAULT_PORTS.get(url.scheme) else url.port
    return Url(url.scheme, host=url.host, port=port).url
