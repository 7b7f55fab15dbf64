"""Encrypting (sealing) an event to the ledger's key, and decrypting it, with HPKE (RFC 9180)."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

from nearveil.ads.reporting import HPKE_INFO, REPORT_BYTES, Event
from nearveil.errors import MessageError

SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_128_GCM)


def new_key() -> bytes:
    """Return a new random private key of 32 bytes."""
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def seal(public: bytes, event: Event) -> bytes:
    """Return a report of `REPORT_BYTES` that only the holder of the private key can read."""
    try:
        return SUITE.encrypt(event.to_bytes(), X25519PublicKey.from_public_bytes(public), HPKE_INFO)
    except ValueError:
        raise MessageError("the ledger's key is not valid; tell its operator") from None


class Opener:
    """Decrypts reports with the ledger's private key."""

    def __init__(self, private: bytes) -> None:
        self._key = X25519PrivateKey.from_private_bytes(private)

    def open(self, report: bytes) -> Event | None:
        """Return a report's event, or None if it has the wrong size or was sealed to another key.

        Anyone can seal a report, so the event's fields may hold any value.
        """
        if len(report) != REPORT_BYTES:
            return None
        try:
            return Event.from_bytes(SUITE.decrypt(report, self._key, HPKE_INFO))
        except (InvalidTag, ValueError):
            return None
