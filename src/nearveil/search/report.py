"""What a build used, chose and measured. It stays with the broker."""

import msgspec


class Report(msgspec.Struct, frozen=True):
    items: int
    id_column: str | None
    text_columns: tuple[str, ...]
    vector_column: str | None
    tags_column: str | None
    encoder: str | None
    layout: str
    target_recall: float
    recall: float
    """The share of the true best ten that searches for the calibration queries return."""
    queries: str
    """Which queries those were."""
    score_error: float
    """As a share of a query's largest score, what 95% of scores are within. Zero if exact."""
    notes: tuple[str, ...]
