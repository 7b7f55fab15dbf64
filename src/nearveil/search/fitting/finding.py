"""One measurement of recall. It has its own module so that a broker need not import SciPy."""

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """The recall that one kind of search reached when the build simulated it."""

    searches: str
    k: int
    recall: float
    target: float
    is_own_vector: bool = False
    is_eased: bool = False
    """This is true if the target is lower than usual, because exact words help these searches."""

    @property
    def is_promised(self) -> bool:
        """This is true if the index's stated recall covers these searches."""
        return not (self.is_own_vector or self.is_eased)
