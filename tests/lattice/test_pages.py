import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from nearveil.lattice.pages import HUGE_PAGE_BYTES, use_huge_pages


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
def test_only_pages_that_the_arrays_mostly_fill_are_asked_for(monkeypatch):
    memory, asked = np.zeros(6 * HUGE_PAGE_BYTES, np.int8), []
    pages = memory[-memory.ctypes.data % HUGE_PAGE_BYTES :][: 5 * HUGE_PAGE_BYTES]
    eighths = np.split(pages, 40)
    library = SimpleNamespace(madvise=lambda page, size, advice: asked.append((page, size)))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    use_huge_pages([*eighths[6:13], pages[3 * HUGE_PAGE_BYTES - 9 : 4 * HUGE_PAGE_BYTES + 9]])
    assert asked == [(pages.ctypes.data + n * HUGE_PAGE_BYTES, HUGE_PAGE_BYTES) for n in (1, 3)]
