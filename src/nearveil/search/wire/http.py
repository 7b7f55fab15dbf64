"""What both parties know of HTTP: the paths, and the form of a token."""

import re

from nearveil.errors import InputError

HEALTH_PATH = "/healthz"
METRICS_PATH = "/metrics"
MANIFEST_PATH = "/v1/manifest"
QUERY_PATH = "/v1/query"
MEDIA_TYPE = "application/vnd.msgpack"
DEFAULT_PORTS = {"http": 80, "https": 443}
LOOPBACK = r"(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\])"
"""Matches the host of a URL that never leaves this machine."""
_TOKEN = re.compile(r"(?=.{16,512}$)[A-Za-z0-9._~+/-]+=*")  # RFC 6750, too long to guess


def checked_token(token: str) -> str:
    if not _TOKEN.fullmatch(token := token.strip()):
        raise InputError(
            "a token is 16 to 512 letters, digits or -._~+/ characters; "
            "make one with `openssl rand -hex 16`"
        )
    return token
