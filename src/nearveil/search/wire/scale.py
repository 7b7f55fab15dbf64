"""The number, price or date of each code of a trait, by which a client applies ranges.

The broker chooses the numbers, so every one is compared in every search, with or without a range.
"""

import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import WrongSpaceError
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.conditions import Range
from nearveil.search.wire.quantities import DATE, Quantity

_DECIMALS = 6
_Unit = Annotated[str, msgspec.Meta(max_length=8)]


class Scale(msgspec.Struct, frozen=True, dict=True):
    units: Annotated[tuple[_Unit, ...], msgspec.Meta(min_length=1, max_length=limits.CURRENCIES)]
    """Either "" for plain numbers, or `DATE`, or the currencies."""
    count: Annotated[int, msgspec.Meta(ge=1)]
    """The number of codes."""
    rows: Annotated[int, msgspec.Meta(ge=1, le=2)]
    """Two if some cells list several numbers. The rows then hold the least and the greatest."""
    decimals: Annotated[int, msgspec.Meta(ge=0, le=_DECIMALS)] | None
    """The numbers are stored as integers with this many decimals, or else as their own bits."""
    has_fractions: bool
    """Whether a filter's "12,50" is likelier one number than a list of two."""
    packed: bytes
    """The zlib stream of a byte for each code, which counts its unit from 1 or is 0 for no number,
    and then of each int64's difference from the one before, as eight planes of bytes."""

    @classmethod
    def of(
        cls, units: Sequence[str], unit_codes: NDArray[Any], numbers: NDArray[np.float64]
    ) -> "Scale":
        """Pack a scale. The two rows of `numbers` hold each code's finite least and greatest."""
        rows = 1 if np.array_equal(*numbers) else 2
        flat = numbers[:rows].astype("<f8").ravel()
        decimals = next((n for n in range(_DECIMALS + 1) if _is_decimal(flat, n)), None)
        whole = flat.view("<i8") if decimals is None else np.rint(flat * 10**decimals).astype("<i8")
        planes = np.diff(whole, prepend=0).astype("<i8").reshape(-1, 1).view(np.uint8).T
        packed = zlib.compress(unit_codes.astype(np.uint8).tobytes() + planes.tobytes())
        has_fractions = any(units) or bool((flat % 1).any())
        return cls(tuple(units), len(unit_codes), rows, decimals, has_fractions, packed)

    @cached_property
    def unpacked(self) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
        """Each code's unit, and the numbers shaped (rows, codes)."""
        height = 1 + 8 * self.rows
        try:
            data = zlib.decompressobj().decompress(self.packed, height * self.count)
        except zlib.error:
            raise ValueError("a trait's numbers cannot be decompressed") from None
        table = read_array(data, "u1", height, self.count)
        whole = table[1:].reshape(8, -1).T.copy().view("<i8").cumsum(dtype=np.int64)
        numbers = whole.view(np.float64) if self.decimals is None else whole / 10**self.decimals
        if not np.isfinite(numbers).all():
            raise ValueError("a trait's number is not finite")
        return table[0].copy(), numbers.reshape(self.rows, -1)

    def bounds(self, ranges: Sequence[Range]) -> tuple[float, float, NDArray[np.bool_]]:
        """Return the limits and the units that all these ranges share. No range allows all."""
        low = max([-math.inf, *(one.low for one in ranges)])
        high = min([math.inf, *(one.high for one in ranges)])
        has_unit = np.ones(256, np.bool_)
        for one in ranges:
            has_unit &= np.arange(256) == self._unit_code(one.unit)
        return low, high, has_unit

    def within(self, low: float, high: float, has_unit: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which codes lie within these bounds."""
        unit_codes, numbers = self.unpacked
        return (numbers[-1] >= low) & (numbers[0] <= high) & has_unit.take(unit_codes)

    def check(self, wanted: Range) -> None:
        """Raise WrongSpaceError if the range's unit is not one of the field's."""
        if self._unit_code(wanted.unit) > 0:
            return
        if self.units == (DATE,):
            cause = "holds dates; write the limit as 2027-12-31 or 2027-12-31T18:00+01:00"
        elif self.units == ("",):
            cause = "holds plain numbers; write the limit as one, with no currency"
        else:
            known = ", ".join(filter(str.isprintable, self.units[:8]))
            cause = (
                f"holds prices in {known}, and none is converted; write the limit with one of "
                "those currencies, to search among the items that are priced in it"
            )
        raise WrongSpaceError(f"the field {wanted.field!r:.80} {cause}")

    def codes_of(self, quantity: Quantity, start: int) -> list[int]:
        """Return the code of exactly this quantity, if any, among the sorted ones from `start`."""
        (unit_codes, numbers), (number, unit, _) = self.searchable, quantity
        first, unit_code = bisect_left(numbers, number, start), self._unit_code(unit)
        end = bisect_right(numbers, number, first, min(first + len(self.units), len(numbers)))
        code = unit_codes.find(unit_code, first, end) if unit_code > 0 else -1
        return [code] if code >= 0 else []

    def codes_of_plain(self, wanted: NDArray[np.float64], start: int) -> Integers:
        """Work like `codes_of` for many numbers with no unit, which sort first among equals."""
        unit_codes, numbers = self.unpacked
        codes = np.minimum(start + numbers[0, start:].searchsorted(wanted), self.count - 1)
        return codes[(numbers[0, codes] == wanted) & (unit_codes[codes] == self._unit_code(""))]

    @cached_property
    def searchable(self) -> tuple[bytes, "memoryview[float]"]:
        """The units and least numbers for `bisect`, which is quicker than NumPy for one value."""
        unit_codes, numbers = self.unpacked
        return unit_codes.tobytes(), numbers[0].data.cast("B").cast("d")

    def _unit_code(self, unit: str) -> int:
        """Return a unit's code, or -1. A number with no unit is in the field's only currency."""
        if not unit and len(self.units) == 1 and self.units != (DATE,):
            return 1
        return self._unit_codes.get(unit, -1)

    @cached_property
    def _unit_codes(self) -> dict[str, int]:
        """A broker could make a search through `units` slow, by listing many currencies."""
        return {unit: code for code, unit in enumerate(self.units, 1)}


def _is_decimal(numbers: NDArray[np.float64], decimals: int) -> bool:
    if np.abs(numbers).max() >= 2**53 / 10**decimals:
        return False
    return np.array_equal(np.rint(numbers * 10**decimals) / 10**decimals, numbers)
