"""What a rehearsal found. It stands apart so that a broker reads reports without SciPy."""

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """The recall that one kind of search got in rehearsal."""

    searches: str
    k: int
    recall: float
    target: float
    is_own_vector: bool = False
    is_eased: bool = False
    """Whether the target is below the index's, because words serve these searches too."""

    @property
    def is_promised(self) -> bool:
        """Whether the index's stated recall is for these searches."""
        return not (self.is_own_vector or self.is_eased)
