"""What a build used, chose and measured. It stays with the broker."""

import msgspec

from nearveil.search.fitting.finding import Finding


class Change(msgspec.Struct, frozen=True):
    """What the last update did."""

    added: int
    replaced: int
    deleted: int
    reorganised: str | None = None
    """Why the index was built afresh, if it was."""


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
    """The share of their true best hits that the hardest kind of search returned in rehearsal."""
    findings: tuple[Finding, ...] = ()
    """The recall of each kind of search that was rehearsed, for each k."""
    queries: str = ""
    """The queries that the index expects."""
    score_error: float = 0.0
    """As a share of a query's largest score, what 95% of scores are within. Zero if exact."""
    change: Change | None = None
    fields: tuple[str, ...] = ()
    """The fields that clients can see, even those that few items have."""
    left_out: tuple[str, ...] = ()
    """The fields that were given and are in no record. A nested one has a dotted name."""
    code_fields: tuple[str, ...] = ()
    """The published fields whose codes, such as GTINs, a search by text finds."""
    pictures: tuple[str, ...] | None = None
    """If updates are to fetch pictures, the further places that those may come from."""
    halted: dict[str, int] = {}
    """For each reason, how many items may not run as ads. A search still finds them."""

    @property
    def codes(self) -> tuple[str, ...]:
        """Those fields, and the id unless it is a row number."""
        return ("id", *self.code_fields) if self.id_column else self.code_fields
