"""Bearer tokens. No message here or elsewhere quotes one."""

import hashlib
import hmac
import re
from collections.abc import Sequence

from nearveil.errors import InputError

_TOKEN = re.compile(r"(?=.{16,512}$)[A-Za-z0-9._~+/-]+=*")  # RFC 6750, too long to guess


def checked(token: str) -> str:
    if not _TOKEN.fullmatch(token := token.strip()):
        raise InputError(
            "a token is 16 to 512 letters, digits or -._~+/ characters; "
            "make one with `openssl rand -hex 16`"
        )
    return token


def parse_tokens(text: str, source: str) -> list[str]:
    """The tokens of a text, one a line or between commas. # starts a comment."""
    tokens = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            tokens += [checked(part) for part in line.partition("#")[0].split(",") if part.strip()]
        except InputError as error:
            raise InputError(f"{source}, line {number}: {error}") from None
    if not tokens:  # an unset secret must not leave the broker open
        raise InputError(f"{source} holds no token; add one, or leave the setting out")
    return tokens


class Tokens:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._digests = [_digest(checked(token)) for token in tokens]

    def bearer(self, authorization: str) -> bytes | None:
        """A name for the token in an Authorization header, if it is one of these."""
        scheme, _, token = authorization.partition(" ")
        offered = _digest(token.strip())
        matches = sum(hmac.compare_digest(offered, digest) for digest in self._digests)
        return offered if matches and scheme.lower() == "bearer" else None


def _digest(token: str) -> bytes:
    """Digests are all of one length, so a comparison's time hides the token's length too."""
    return hashlib.sha256(token.encode()).digest()
