"""The report of what a build used, chose and measured. Clients never see it."""

from collections.abc import Sequence

import msgspec

from nearveil.search.fitting.finding import Finding

# A broker chooses the names in its manifest, and must not be able to flood a terminal with them.
NAMES_SHOWN = 32
_NAME_CHARACTERS = 60


def listed(names: Sequence[str], most: int = NAMES_SHOWN) -> str:
    """Join field names for a message, shortening long names and a long list."""
    cut = _NAME_CHARACTERS
    shown = ", ".join(name[:cut] + "..." * (len(name) > cut) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if names[most:] else shown


class Change(msgspec.Struct, frozen=True):
    """What the last update did."""

    added: int
    replaced: int
    deleted: int
    reorganised: str | None = None
    """The reason why the update rebuilt the whole index, or None if it did not."""


class Report(msgspec.Struct, frozen=True):
    id_column: str | None
    text_columns: tuple[str, ...]
    vector_column: str | None
    tags_column: str | None
    encoder: str | None
    notes: tuple[str, ...]
    items: int = 0
    layout: str = ""
    target_recall: float = 0.0
    recall: float = 0.0
    """The lowest recall that was measured for any promised kind of search."""
    findings: tuple[Finding, ...] = ()
    """The measured recall of each kind of search, for each k."""
    queries: str = ""
    """A description of the queries that recall was measured on."""
    score_error: float = 0.0
    """The error of 95% of scores, as a share of a query's largest score. It is 0 if exact."""
    change: Change | None = None
    fields: tuple[str, ...] = ()
    """The fields that clients can see, even those that few items have."""
    left_out: tuple[str, ...] = ()
    """The fields that the catalogue had and the records omit. A nested one has a dotted name."""
    code_fields: tuple[str, ...] = ()
    """The published fields whose codes, such as GTINs, a search by text finds."""
    pictures: tuple[str, ...] | None = None
    """The extra places that pictures may come from, or None if updates fetch no pictures."""
    sheet: str | None = None
    """The sheet of a workbook that the build was asked to read. Updates read it too."""
    halted: dict[str, int] = {}
    """The number of items that may not run as ads, by reason. A search still finds them."""

    @property
    def codes(self) -> tuple[str, ...]:
        """The fields that are searched as whole codes. They include an id that is no row number."""
        return ("id", *self.code_fields) if self.id_column else self.code_fields
