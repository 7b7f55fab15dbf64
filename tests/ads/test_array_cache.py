"""The cache on disk for the language detector and the multilingual judge."""

import pickle

import numpy as np
import pytest

from nearveil.advertising.judging.array_cache import cached_arrays


def cached(value):
    [array] = cached_arrays("test", 1, lambda: [np.full(100, value)])
    return set(array.tolist())


def test_a_cache_that_strangers_can_write_to_is_not_believed(cache_folder):
    assert (cached(1), cached(2)) == ({1}, {1})
    (cache_folder / "judges").chmod(0o777)
    assert cached(3) == {3}


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda old: old[:-8], lambda _: pickle.dumps([1]), lambda _: b"PK\3\4"],
    ids=["empty", "cut", "pickle", "zip"],
)
def test_a_damaged_file_is_made_again(cache_folder, damage):
    cached(1)
    [path] = cache_folder.glob("judges/*")
    path.write_bytes(damage(path.read_bytes()))
    assert (cached(2), cached(3)) == ({2}, {2})
