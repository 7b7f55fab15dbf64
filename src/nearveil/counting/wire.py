"""What passes between devices, relays and the ledger.

A relay posts each `Batch` to `BATCHES_PATH` as MessagePack, with the publisher's bearer token.
Status 200 means that the batch is durably counted, now or earlier. After anything else, the relay
sends the same batch again.
"""

from typing import Annotated

import msgspec

from nearveil import limits
from nearveil.ads.reporting import NOTICE_PATH, REPORT_BYTES, Notice
from nearveil.client.http.transport import HttpTransport
from nearveil.errors import MessageError

BATCHES_PATH = "/v1/batches"
ID_BYTES = 16
BATCH_BYTES = limits.BATCH_REPORTS * (REPORT_BYTES + 2) + 256
"""The largest size of an encoded batch."""


class Batch(msgspec.Struct, frozen=True):
    """The message in which a relay sends shuffled reports to the ledger."""

    id: Annotated[bytes, msgspec.Meta(min_length=ID_BYTES, max_length=ID_BYTES)]
    """A random id that stays the same on every retry, so that the ledger can drop repeats."""
    day: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d$")]
    """The day in UTC on which the batch filled, as in 2025-03-31."""
    reports: Annotated[list[bytes], msgspec.Meta(max_length=limits.BATCH_REPORTS)]


def fetch_notice(server: HttpTransport) -> Notice:
    """Download and decode the notice of a relay or a ledger."""
    try:
        return msgspec.json.decode(server.call(NOTICE_PATH, None, limits.NOTICE_BYTES), type=Notice)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise MessageError(f"the notice is malformed ({error!s:.200}); check the URL") from None
