"""Sources that overlap give each visit once, and sources that do not lose none."""

import numpy as np
import polars as pl
import pytest

from nearveil import read_visits
from nearveil.visits import write_visits


@pytest.fixture(scope="module")
def log():
    """So busy that most seconds hold the same visit more than once."""
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(100, size=600))
    return pl.DataFrame(
        {
            "user": random.choice(["u1", "u2"], 600),
            "time": 1_714_953_600 + seconds,
            "host": random.choice(["a.example", "b.example"], 600),
        }
    )


def visits_of(sources):
    return read_visits(sources, timezone="UTC").table.sort(pl.all()).rows()


@pytest.mark.parametrize(
    "parts",
    [
        [(0, 600), (0, 600)],
        [(0, 401), (200, 600)],
        [(200, 600), (0, 401)],
        [(100, 300), (0, 600), (250, 500)],
    ],
)
def test_overlapping_parts_give_the_whole(log, parts):
    sources = [log[start:stop] for start, stop in parts]
    assert visits_of(sources) == visits_of(log)
    summary = read_visits(sources, columns=["user"]).summary
    assert (summary.visits, summary.dropped) == (600, {"duplicate": summary.records - 600})


def test_a_log_cut_within_a_second_loses_nothing(log):
    assert visits_of(list(log.iter_slices(53))) == visits_of(log)


def test_two_servers_that_share_the_load_lose_nothing(log):
    assert visits_of([log[::2], log[1::2]]) == visits_of(log)


def test_a_folder_that_holds_a_log_and_its_saved_visits(log, tmp_path, monkeypatch):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", 5_000)
    log.write_csv(tmp_path / "log.csv")
    write_visits([read_visits(log, timezone="UTC").table], "UTC", tmp_path / "saved.parquet")
    assert visits_of(tmp_path) == visits_of(log)
