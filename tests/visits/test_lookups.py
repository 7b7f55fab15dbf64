import numpy as np
import polars as pl

from nearveil.visits.lookups import with_relays


def test_repeats_are_found_among_unordered_lookups_whose_keys_barely_differ():
    random = np.random.default_rng(0)
    keys = random.choice(np.array([0, 1, 2, 2**63, 2**63 + 1, 2**64 - 1], np.uint64), 400)
    times = random.integers(0, 300, 400) * 10**6
    lookups = pl.DataFrame({"key": keys, "at": times}).with_row_index("row")
    expected = [
        row
        for row, key, at in lookups.rows()
        if any(k == key and (a, r) < (at, row) and at - a <= 2e6 for r, k, a in lookups.rows())
    ]
    [(_, relay)] = with_relays([None])
    assert 50 < len(expected) < 350
    assert sorted(relay.repeats(lookups)) == expected
