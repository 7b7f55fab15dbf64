"""Number the distinct strings of a stream, so that the work on each is done once."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


class Numbering:
    """Gives strings the numbers 0, 1, 2 and so on as batches bring them."""

    def __init__(self, values: pl.Series | None = None) -> None:
        self._by_code = np.empty(0, np.int32)
        # Polars keeps the codes of its categories for as long as a column of them is alive.
        self._seen = pl.Series(dtype=pl.Categorical)
        if values is not None:
            self.of(values)

    def __len__(self) -> int:
        return len(self._seen)

    def __reduce__(self) -> tuple[type, tuple[pl.Series]]:
        return Numbering, (self.values,)  # Codes mean nothing in another process.

    @property
    def values(self) -> pl.Series:
        """The strings seen so far, in the order of their numbers."""
        return self._seen.cast(pl.String)

    def of(self, values: pl.Series) -> tuple[NDArray[np.int32], pl.Series]:
        """Return each value's number, and the new values in the order of their numbers."""
        coded = values.cast(pl.String).fill_null("").cast(pl.Categorical)
        codes = coded.to_physical().to_numpy()
        if (missing := int(codes.max(initial=0)) + 1 - len(self._by_code)) > 0:
            self._by_code = np.pad(self._by_code, (0, missing), constant_values=-1)
        numbers = self._by_code.take(codes)
        new = coded.filter(pl.Series(numbers < 0)).unique(maintain_order=True)
        if len(new):
            self._by_code[new.to_physical().to_numpy()] = len(self) + np.arange(len(new))
            self._seen.append(new)
            numbers = self._by_code.take(codes)
        return numbers, new.cast(pl.String)
