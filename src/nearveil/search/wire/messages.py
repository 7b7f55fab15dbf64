"""The envelopes that travel between client and broker, in MessagePack."""

from typing import Annotated, TypeVar

import msgspec

from nearveil.errors import MessageError

PROTOCOL = 2
ENVELOPE_BYTES = 256
"""The most bytes that a message adds to its body."""

WORDS = "words"
"""The name of the matrix of postings. Requests for it travel inside another step's message."""

_NAME_BYTES = 16

Token = Annotated[bytes, msgspec.Meta(max_length=64)]
"""The broker's state between the rounds of a `hilbert` search. The client sends it back unread."""


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    protocol: int = PROTOCOL


class Request(Versioned, frozen=True):
    index: Annotated[str, msgspec.Meta(max_length=64)]
    """The version of the manifest that the request was made from."""
    step: Annotated[str, msgspec.Meta(max_length=16)]
    body: memoryview
    token: Token = b""
    latest: bool = False
    """True in a search's first request. The broker then refuses a version that it has replaced."""
    words: memoryview | msgspec.UnsetType = msgspec.UNSET
    """In the first request of a search of text, the ciphertexts that read postings."""

    @property
    def name(self) -> bytes:
        """The start of the ciphertext, which no two requests share."""
        return bytes(self.body[:_NAME_BYTES])


class Reply(Versioned, frozen=True):
    answers: Annotated[bytes, msgspec.Meta(max_length=_NAME_BYTES)]
    """The name of the request, so that a reply cannot be taken for another's."""
    body: memoryview
    token: Token = b""
    words: memoryview | msgspec.UnsetType = msgspec.UNSET


Message = TypeVar("Message", bound=Versioned)


def encode(message: Versioned) -> bytes:
    return msgspec.msgpack.encode(message)


def decode(data: bytes, kind: type[Message]) -> Message:
    """Parse and validate a message from the other party."""
    name = kind.__name__.lower()
    try:
        protocol = msgspec.msgpack.decode(data, type=Versioned).protocol
        if protocol != PROTOCOL:
            raise MessageError(
                f"the {name} is of protocol {protocol} and this release speaks {PROTOCOL}; "
                "run the same release of nearveil on the client and the broker"
            )
        return msgspec.msgpack.decode(data, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise MessageError(f"the {name} is malformed: {error!s:.200}") from None
