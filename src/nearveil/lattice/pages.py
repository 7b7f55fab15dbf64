"""Asks for huge pages for a matrix's pieces, which makes a pass about a tenth quicker.

NumPy asks for them only for arrays of 4 MB or more. Most pieces of the scan are smaller, but they
are allocated one after another, so together they fill huge pages.
"""

import ctypes
import sys
from collections import Counter
from collections.abc import Iterable

from nearveil.core.blobs import Bytes

HUGE_PAGE_BYTES = 2 << 20
_MADV_COLLAPSE = 25  # since Linux 6.1


def use_huge_pages(arrays: Iterable[Bytes]) -> None:
    """Ask Linux to back these arrays with huge pages. They keep their addresses and bytes."""
    if sys.platform != "linux":
        return
    filled = Counter[int]()
    for array in arrays:
        start, end = array.ctypes.data, array.ctypes.data + array.nbytes
        for page in range(start - start % HUGE_PAGE_BYTES, end, HUGE_PAGE_BYTES):
            filled[page] += min(end, page + HUGE_PAGE_BYTES) - max(start, page)
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for page, size in filled.items():
        if size > HUGE_PAGE_BYTES // 2:  # An emptier one could cost more memory than it holds.
            advise(page, HUGE_PAGE_BYTES, _MADV_COLLAPSE)  # A refusal leaves the pages as they are.
