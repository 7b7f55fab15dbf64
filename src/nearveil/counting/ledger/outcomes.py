"""The things that can happen to a report once it reaches the ledger."""

from enum import StrEnum

from nearveil import limits


class Outcome(StrEnum):
    """Each report has one outcome. Only the first two reach the totals."""

    COUNTED = "counted"
    ESTIMATED = "estimated"
    BLANK = "blank"
    REPEATED = "repeated"
    FORGED = "forged"
    OVERSIZED = "oversized"
    UNKNOWN = "unknown"
    EXPIRED = "expired"


MEANINGS = {
    Outcome.COUNTED: "An impression or a click. It is in the totals.",
    Outcome.ESTIMATED: "An impression or a click from a version of the catalogue that came and "
    "went while the ledger was down. It pays the lower of the ad's bids before and after.",
    Outcome.BLANK: "A place on a page that was empty when it came into view. It costs nothing.",
    Outcome.REPEATED: "A copy of an earlier report. It is not counted again.",
    Outcome.FORGED: "A report that was not encrypted to this ledger's key. It is ignored.",
    Outcome.OVERSIZED: "A message that is too long to be a report. It is ignored.",
    Outcome.UNKNOWN: "A report of an ad that the ledger has no price for. It is not billed.",
    Outcome.EXPIRED: f"A report in a batch over {limits.BATCH_DAYS} days old, which may have been "
    "counted before. It is ignored.",
}
"""Each outcome, explained for the reader of a report."""
