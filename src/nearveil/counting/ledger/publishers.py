"""The publishers whose relays may send batches. Only a digest of each token is stored."""

import secrets

from nearveil.counting.ledger.store import Database, Store
from nearveil.errors import InputError
from nearveil.web.tokens import token_digest

_LONGEST_NAME = 200


def add_publisher(store: Store, name: str) -> str:
    """Add a publisher and return its token, which cannot be recovered later."""
    if name != name.strip() or not name.isprintable() or not 0 < len(name) <= _LONGEST_NAME:
        raise InputError(
            f"a publisher's name has 1 to {_LONGEST_NAME} printable characters and no space at "
            "either end; give one such as news.example"
        )
    with store.writing() as db:
        if _number(db, name) is not None:
            raise InputError(
                f"the ledger already has the publisher {name!r}; "
                "`nearveil ledger renew` gives it a new token"
            )
        db.execute("INSERT INTO publishers (name) VALUES (?)", [name])
        return _new_token(db, name)


def renew_token(store: Store, name: str) -> str:
    """Return a new token for the publisher. The old one stops working at once."""
    with store.writing() as db:
        return _new_token(db, name)


def revoke_token(store: Store, name: str) -> None:
    """Refuse the publisher's batches until its token is renewed. Its totals stay."""
    with store.writing() as db:
        _set_digest(db, name, None)


def bearer_of(store: Store, token: str) -> int | None:
    """Return the number of the publisher that owns this token, or None."""
    with store.reading() as db:
        query = "SELECT publisher FROM publishers WHERE token_digest = ?"
        row = db.execute(query, [token_digest(token)]).fetchone()
    return row and row[0]


def has_publishers(store: Store) -> bool:
    with store.reading() as db:
        return bool(db.execute("SELECT 1 FROM publishers").fetchone())


def publisher_named(db: Database, name: str) -> int:
    if (number := _number(db, name)) is None:
        raise InputError(
            f"the ledger has no publisher {name!r:.80}; `nearveil ledger publishers` lists them"
        )
    return number


def _number(db: Database, name: str) -> int | None:
    known = db.execute("SELECT publisher, name FROM publishers").fetchall()
    return next((number for number, own in known if own.casefold() == name.casefold()), None)


def _new_token(db: Database, name: str) -> str:
    token = secrets.token_hex(32)
    _set_digest(db, name, token_digest(token))
    return token


def _set_digest(db: Database, name: str, digest: bytes | None) -> None:
    query = "UPDATE publishers SET token_digest = ? WHERE publisher = ?"
    db.execute(query, [digest, publisher_named(db, name)])
