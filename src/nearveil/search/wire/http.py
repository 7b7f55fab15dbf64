"""The HTTP conventions that clients and servers share: paths, statuses and the form of a token."""

import re
from typing import NamedTuple

from nearveil.errors import (
    BrokerError,
    InputError,
    MessageError,
    StaleManifestError,
    UnavailableError,
)

HEALTH_PATH = "/healthz"
METRICS_PATH = "/metrics"
MANIFEST_PATH = "/v1/manifest"
QUERY_PATH = "/v1/query"
MEDIA_TYPE = "application/vnd.msgpack"
OK, CONFLICT = 200, 409  # The browser's Python has no `http` module.
BUSY = (429, 503)
DEFAULT_PORTS = {"http": 80, "https": 443}
LOOPBACK = r"(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\])"
"""Matches the host of a URL that never leaves this machine."""
_TOKEN = re.compile(r"(?=.{16,512}$)[A-Za-z0-9._~+/-]+=*")  # RFC 6750, too long to guess


class Party(NamedTuple):
    """A kind of server, with the name and the command by which error messages refer to it."""

    name: str
    command: str


BROKER = Party("broker", "nearveil serve")
RELAY = Party("relay", "nearveil relay")
LEDGER = Party("ledger", "nearveil ledger serve")


def checked_token(token: str) -> str:
    if not _TOKEN.fullmatch(token := token.strip()):
        raise InputError(
            "a token is 16 to 512 letters, digits or -._~+/ characters; "
            "make one with `openssl rand -hex 16`"
        )
    return token


def refusal(url: str, path: str, status: int, detail: str = "", party: Party = BROKER) -> Exception:
    """Return the error for a status other than `OK`. `detail` is put after the status."""
    if status == CONFLICT and party == BROKER:
        return StaleManifestError("the broker's index keeps changing; try again shortly")
    told = f"{url}{path} answered with status {status}{detail}"
    if status in BUSY:
        return UnavailableError(f"{told}; try again later")
    hint = "" if path == QUERY_PATH else f"; check that the URL is a nearveil {party.name}'s"
    return BrokerError(told + hint)


def check_length(length: int, limit: int, party: Party = BROKER) -> None:
    if length > limit:
        raise MessageError(f"the {party.name}'s reply is longer than the {limit:,} bytes expected")
