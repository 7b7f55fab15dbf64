"""The formats that a device, its publisher's relay and the broker's ledger share to count ads.

A device encrypts each `Event` to the ledger's key, and the result is a *report*. Every report has
the same size, whether it is for an impression, a click or an empty place.
"""

import hashlib
import os
import struct
from enum import IntEnum
from typing import Annotated, NamedTuple

import msgspec

NOTICE_PATH = "/v1/notice"
REPORTS_PATH = "/v1/reports"

HPKE_INFO = b"nearveil report 1"
"""The suite is RFC 9180's base mode with X25519, HKDF-SHA256 and AES-128-GCM, and no AAD."""

_EVENT = struct.Struct("16s16sB16s")
REPORT_BYTES = 32 + _EVENT.size + 16
"""The size of a report: the encapsulated key, the encrypted event and the authentication tag."""


class Kind(IntEnum):
    BLANK = 0
    IMPRESSION = 1
    CLICK = 2


class Event(NamedTuple):
    """One impression, click or empty place, before it is encrypted."""

    version: bytes
    """The version of the manifest from which the ad was chosen, which fixes its price."""
    ad: bytes
    """The ad's `ad_key`, or zeros for a blank."""
    kind: int
    nonce: bytes
    """Random bytes, by which the ledger drops duplicates."""

    @classmethod
    def new(cls, version: str, ad: str | int | None, kind: Kind) -> "Event":
        """Make an event with a fresh nonce. With no ad, it is a blank whatever the kind."""
        key, kind = (bytes(16), Kind.BLANK) if ad is None else (ad_key(ad), kind)
        return cls(bytes.fromhex(version), key, kind, os.urandom(16))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Event":
        return cls(*_EVENT.unpack(data))

    def to_bytes(self) -> bytes:
        return _EVENT.pack(*self)


def ad_key(ad: str | int) -> bytes:
    """Hash an ad's id to 16 bytes, so that all events have one size."""
    return hashlib.sha256(str(ad).encode()).digest()[:16]


class Notice(msgspec.Struct, frozen=True):
    """What a relay serves to all devices. It is sent as JSON, with the key in base64."""

    key: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    """The ledger's public key."""
    versions: list[str] = []
    """The versions of the manifest that the relay has fetched for itself, newest first."""
    pacing: dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]] = {}
    """For each campaign's code, the share of requests in which it competes. The default is 1."""
    lifts: dict[int, Annotated[float, msgspec.Meta(gt=0, le=100)]] = {}
    """For each ad's mark (a hash of its id), its click rate over the usual. The default is 1."""
