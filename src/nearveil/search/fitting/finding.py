"""What a rehearsal found. It stands apart so that a broker reads reports without SciPy."""

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """The recall that one kind of search got in rehearsal."""

    searches: str
    k: int
    recall: float
    target: float
    is_own_vector: bool = False
