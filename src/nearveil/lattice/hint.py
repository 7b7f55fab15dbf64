"""Build time: the hint H = M A of one block, where A s is the pad of a query's first vector.

Each mask a_j pads S = N / V columns, so row j S + c of A holds coefficient c of every a_j X^k. A
row of the hint is then a sum of convolutions of its entries with masks. The entries lie in short,
scattered runs, which suits overlap-save: each touched *chunk* of 128 columns takes one short FFT,
and meets the 16 segments of its mask in one matrix product for each frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nearveil.lattice import sampling
from nearveil.lattice.product import TILE_ROWS
from nearveil.lattice.ring import N, Reals, Spectra, centred

_CHUNK = 128  # columns; it divides every S, so a chunk meets only one mask
_POINTS = 2 * _CHUNK
_CHUNKS_AT_ONCE = 128  # their segments take 4 MB, however wide the matrix is
_ROWS_AT_ONCE = 8  # so few that their transforms stay in the cache, and BLAS starts no threads


@dataclass(frozen=True)
class Feed:
    """Rows of a panel, which are added to rows of one block or subtracted from them."""

    entries: NDArray[np.int8]
    first_row: int
    """The first row, within the block. It and the number of rows are multiples of 64."""
    first_column: int
    sign: int

    @property
    def chunks(self) -> range:
        last = self.first_column + self.entries.shape[1] - 1
        return range(self.first_column // _CHUNK, last // _CHUNK + 1)


def hint_of(feeds: Sequence[Feed], seed: bytes, vectors_per_key: int) -> Reals:
    """Return one block's hint in turns, shaped (N, N). `feeds` are the rows that make the block."""
    hint = np.zeros((N, N))
    touched = np.unique([chunk for feed in feeds for chunk in feed.chunks])
    for at in range(0, len(touched), _CHUNKS_AT_ONCE):
        chunks = touched[at : at + _CHUNKS_AT_ONCE]
        segments = _segments(chunks, seed, N // vectors_per_key)
        near = [f for f in feeds if f.chunks.start <= chunks[-1] and f.chunks.stop > chunks[0]]
        for row in range(0, N, TILE_ROWS):
            strip, used = _strip(near, row, chunks)
            if used.all():
                _add_convolutions(strip, segments, hint[row : row + TILE_ROWS])
            elif used.any():
                _add_convolutions(strip[:, used], segments[:, used], hint[row : row + TILE_ROWS])
    return hint


def _segments(chunks: NDArray[np.int64], seed: bytes, columns_per_mask: int) -> Spectra:
    """Return the FFT of each segment of each mask, shaped (frequencies, chunks, segments)."""
    numbers, offsets = np.divmod(chunks * _CHUNK, columns_per_mask)
    masks = sampling.query_masks(seed, numbers.tolist()) * 2.0**-32
    places = (offsets[:, None] - np.arange(-_CHUNK, N)) % (2 * N)
    kernels = np.take_along_axis(np.hstack([masks, -masks]), places, axis=1)
    segments = sliding_window_view(kernels, _POINTS, axis=1)[:, ::_CHUNK]
    return np.ascontiguousarray(np.moveaxis(np.fft.rfft(segments), -1, 0))


def _strip(
    feeds: Sequence[Feed], row: int, chunks: NDArray[np.int64]
) -> tuple[NDArray[np.int16], NDArray[np.bool_]]:
    """Return 64 rows of M, shaped (rows, chunks, columns), and which chunks any feed touches."""
    strip = np.zeros((TILE_ROWS, len(chunks) * _CHUNK), np.int16)
    used = np.zeros(len(chunks), bool)
    for feed in feeds:
        if 0 <= (top := row - feed.first_row) < len(feed.entries):
            first, end = chunks.searchsorted([feed.chunks.start, feed.chunks.stop])
            lead = feed.first_column - chunks[first] * _CHUNK
            target = strip[:, first * _CHUNK : end * _CHUNK][:, max(lead, 0) :]
            entries = feed.entries[top : top + TILE_ROWS, max(-lead, 0) :][:, : target.shape[1]]
            target[:, : entries.shape[1]] += np.int16(feed.sign) * entries
            used[first:end] = True
    return strip.reshape(TILE_ROWS, -1, _CHUNK), used


def _add_convolutions(strip: NDArray[np.int16], segments: Spectra, hint: Reals) -> None:
    points = np.zeros((_ROWS_AT_ONCE, strip.shape[1], _POINTS))
    by_frequency = np.empty((len(segments), *points.shape[:2]), np.complex128)
    for at in range(0, len(strip), _ROWS_AT_ONCE):
        points[..., :_CHUNK] = strip[at : at + _ROWS_AT_ONCE]
        np.fft.rfft(points, out=np.moveaxis(by_frequency, 0, -1))
        sums = np.fft.irfft(np.moveaxis(by_frequency @ segments, 0, -1))
        # Only a segment's second half is free of wrapping. Whole turns would only cost precision.
        hint[at : at + _ROWS_AT_ONCE] += centred(sums[..., _CHUNK:]).reshape(_ROWS_AT_ONCE, N)
