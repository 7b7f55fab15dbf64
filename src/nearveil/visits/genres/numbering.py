"""Number the distinct strings of a stream, so that the work on each is done once."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


class Numbering:
    """Gives strings the numbers 0, 1, 2 and so on as batches bring them."""

    def __init__(self) -> None:
        self.count = 0
        self._by_code = np.empty(0, np.int32)
        self._anchor = pl.Series(dtype=pl.Categorical)

    def of(self, values: pl.Series) -> tuple[NDArray[np.int32], pl.Series]:
        """Each value's number, and the values not seen before, in the order of their numbers."""
        # Polars keeps the codes of its categories for as long as any such column is alive.
        coded = values.cast(pl.String).fill_null("").cast(pl.Categorical)
        self._anchor = coded.clear()
        codes = coded.to_physical().to_numpy()
        if (missing := int(codes.max(initial=0)) + 1 - len(self._by_code)) > 0:
            self._by_code = np.pad(self._by_code, (0, missing), constant_values=-1)
        numbers = self._by_code.take(codes)
        new = coded.filter(pl.Series(numbers < 0)).unique(maintain_order=True)
        if len(new):
            self._by_code[new.to_physical().to_numpy()] = self.count + np.arange(len(new))
            self.count += len(new)
            numbers = self._by_code.take(codes)
        return numbers, new.cast(pl.String)
