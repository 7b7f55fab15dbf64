"""What a build used, chose and measured. It stays with the broker."""

import msgspec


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
    """The share of the true best ten that searches for the calibration queries return."""
    queries: str = ""
    """Which queries those were."""
    score_error: float = 0.0
    """As a share of a query's largest score, what 95% of scores are within. Zero if exact."""
    change: Change | None = None
