"""Receiving a batch: decrypting its reports, and dropping any that were counted before."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

from nearveil import limits
from nearveil.ads.reporting import REPORT_BYTES, Event, Kind
from nearveil.counting.ledger.billing import Posting
from nearveil.counting.ledger.outcomes import Outcome
from nearveil.counting.ledger.store import HOUR, Database, day_at, day_of
from nearveil.counting.sealing import Opener
from nearveil.counting.wire import Batch
from nearveil.errors import MessageError

_SWEPT_PER_REPORT = 8
"""How many stored nonces are checked for expiry at each new report.

About one stored nonce in this many has then expired and is not yet deleted.
"""


@dataclass(frozen=True)
class OpenedBatch:
    id: bytes
    day: int
    size: int
    events: list[Event]
    unread: Counter[Outcome]


def open_batch(batch: Batch, opener: Opener) -> OpenedBatch:
    """Decrypt the reports. This is the slow step, so it runs outside any transaction."""
    try:
        day = day_of(date.fromisoformat(batch.day))
    except ValueError:
        raise MessageError("the batch's day is not a date") from None
    events, unread = [], Counter[Outcome]()
    for report in batch.reports:
        if event := opener.open(report):
            events.append(event)
        else:
            unread[Outcome.OVERSIZED if len(report) > REPORT_BYTES else Outcome.FORGED] += 1
    return OpenedBatch(batch.id, day, len(batch.reports), events, unread)


def take_in(db: Database, publisher: int, batch: OpenedBatch, now: float) -> bool:
    """Count a batch unless it was counted before. Return whether it used up a budget."""
    today = day_at(now)
    if not db.execute(
        "INSERT OR IGNORE INTO batches VALUES (?, ?, ?)", [publisher, batch.id, today]
    ).rowcount:
        return False
    # Older days are closed to changes, and a future day comes from a wrong clock.
    day = batch.day if today - limits.LEDGER_DAYS <= batch.day <= today else today
    posting = Posting(db, publisher, day, today)
    if batch.day < today - limits.BATCH_DAYS:
        posting.enter({}, {Outcome.EXPIRED: batch.size})
        return False
    events, others = Counter[tuple[bytes, bytes, int]](), batch.unread.copy()
    for version, ad, kind, nonce in batch.events:
        if not db.execute("INSERT OR IGNORE INTO nonces VALUES (?, ?)", [nonce, today]).rowcount:
            others[Outcome.REPEATED] += 1
        elif kind in (Kind.IMPRESSION, Kind.CLICK):
            events[version, ad, kind] += 1
        else:
            others[Outcome.BLANK if kind == Kind.BLANK else Outcome.UNKNOWN] += 1
    posting.enter(events, others)
    db.execute(
        "UPDATE publishers SET last_day = ?, last_batch_size = ? WHERE publisher = ?",
        [today, batch.size, publisher],
    )
    if day == today:  # an outage's backlog says nothing of this hour's traffic
        db.execute(
            """INSERT INTO traffic VALUES (?, ?)
            ON CONFLICT DO UPDATE SET reports = reports + excluded.reports""",
            [int(now // HOUR), events.total() + others[Outcome.BLANK]],
        )
    _forget(db, today, batch.size)
    return posting.spent_a_budget


def _forget(db: Database, today: int, arrivals: int) -> None:
    """Delete expired rows. Each call sweeps only a range of nonces, so no batch waits long."""
    db.execute("DELETE FROM batches WHERE day < ?", [today - limits.BATCH_DAYS - 1])
    db.execute("DELETE FROM waiting WHERE day < ?", [today - limits.LEDGER_DAYS])
    [(start,)] = db.execute("SELECT swept_to FROM ledger")
    query = "SELECT nonce FROM nonces WHERE nonce >= ? ORDER BY nonce LIMIT 1 OFFSET ?"
    (end,) = db.execute(query, [start, _SWEPT_PER_REPORT * arrivals]).fetchone() or (b"",)
    db.execute(
        "DELETE FROM nonces WHERE nonce BETWEEN ? AND ? AND day < ?",
        [start, end or b"\xff" * 16, today - limits.LEDGER_DAYS],
    )
    db.execute("UPDATE ledger SET swept_to = ?", [end])
