from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from nearveil.identity.audit import VIEWS, audit
from nearveil.identity.synthetic import generate_visits

USERS = 8


def top1(found):
    return {(result.view, result.per): result.top1.value for result in found.results}


def planted(host_of, hour_of):
    """Users who differ in nothing but what these two functions of their number give them."""
    rows = [
        (f"u{user}", datetime(2024, 1, day, hour_of(user)) + timedelta(minutes=n), host_of(user))
        for user in range(USERS)
        for day in range(1, 22)
        for n in range(10)
    ]
    return pl.DataFrame(rows, ["user", "time", "host"], orient="row")


def test_more_browsing_and_finer_data_identify_more():
    found = audit(generate_visits(15, 21), amounts=[1, 10, 100, 10**6])
    rates = top1(found)
    assert list(found.probes) == [1, 10, 100]
    assert found.chance() < rates["hosts+hours", 1] < rates["hosts", 10] < rates["hosts", 100]
    assert rates["genres", 10] < rates["hosts", 10]
    assert (found.chance(), found.chance(5), found.chance(50)) == (1 / 15, 5 / 15, 1)


@pytest.mark.parametrize(
    ("visits", "revealing"),
    [
        (planted(lambda n: f"news.s{n}.example", lambda n: 9), {"hosts+hours", "hosts"}),
        (planted(lambda n: "news.s.example", lambda n: 3 * n), {"hosts+hours", "genres+hours"}),
    ],
    ids=["hosts", "hours"],
)
def test_a_view_hides_exactly_what_it_drops(visits, revealing):
    rates = top1(audit(visits, amounts=[10]))
    expected = [1 if view in revealing else 1 / USERS for view in VIEWS]
    assert np.allclose([rates[view, 10] for view in VIEWS], expected, atol=0.02)
