"""Reads and checks bearer tokens. No error or log message ever quotes one."""

import hashlib
import hmac
from collections.abc import Sequence
from pathlib import Path

from nearveil.errors import InputError
from nearveil.search.wire.http import checked_token


def parse_tokens(text: str, source: str) -> list[str]:
    """Return the tokens in a text, one a line or separated by commas. # starts a comment."""
    tokens = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            tokens += [
                checked_token(part) for part in line.partition("#")[0].split(",") if part.strip()
            ]
        except InputError as error:
            raise InputError(f"{source}, line {number}: {error}") from None
    if not tokens:  # an unset secret must not leave the broker open
        raise InputError(f"{source} holds no token; add one, or leave the setting out")
    return tokens


def read_tokens(file: Path) -> list[str]:
    return parse_tokens(file.read_text("utf-8-sig", errors="replace"), str(file))


class Tokens:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._digests = [token_digest(checked_token(token)) for token in tokens]

    def bearer(self, authorization: str) -> bytes | None:
        """Return a key for the token in an Authorization header, if that token is valid."""
        scheme, _, token = authorization.partition(" ")
        offered = token_digest(token.strip())
        matches = sum(hmac.compare_digest(offered, digest) for digest in self._digests)
        return offered if matches and scheme.lower() == "bearer" else None


def token_digest(token: str) -> bytes:
    """Hash a token. Digests all have one length, so comparing them hides the token's length."""
    return hashlib.sha256(token.encode()).digest()
