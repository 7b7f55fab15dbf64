"""Where stored entries lie in a product. The layout is the same on every processor.

A tile is 64 rows of int8, stored in steps of four columns, and within a step row by row. A tile of
the fold has one step for each entry of F, which holds that entry's four balanced signed bytes.
"""

from typing import NamedTuple


class Tiles(NamedTuple):
    """The place of one stored blob, which holds its tiles from top to bottom."""

    rows: int
    """The number of rows, which is a multiple of 64."""
    plus: int
    """The first row of the answer to which its sums are added."""
    minus: int
    """The first row from which they are also subtracted, or -1."""
    first_column: int
    """The first column of M that it holds, or -1 for a piece of the fold."""
    columns: int
    """The number of stored columns, which is a multiple of 4. It is 4 N for the fold."""
