from datetime import date

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil.cli import main
from nearveil.errors import InputError
from nearveil.identity import synthetic
from nearveil.identity.synthetic import generate_visits
from nearveil.visits import read_visits
from nearveil.visits.genres import Genres


def generate(*arguments):
    return CliRunner().invoke(main, ["generate", *map(str, arguments)], catch_exceptions=False)


def overlaps(visits, later):
    """The Jaccard index of each user's first-week hosts with each user's hosts in a later week."""
    week = (pl.col("time").dt.ordinal_day() - 1) // 7
    hosts = (visits.filter(week == n).group_by("user").agg("host").sort("user") for n in (0, later))
    before, after = ([set(some) for some in table["host"]] for table in hosts)
    return np.array([[len(a & b) / len(a | b) for b in after] for a in before])


def test_a_log_has_the_asked_size_and_order(monkeypatch):
    monkeypatch.setattr(synthetic, "_BATCH_VALUES", 20_000)
    visits = generate_visits(300, 10, visits_a_day=20, start=date(2025, 3, 1))
    assert visits["user"].unique(maintain_order=True).to_list() == [
        f"u{number:06}" for number in range(1, 301)
    ]
    assert len(visits) == pytest.approx(300 * 10 * 20, rel=0.1)
    assert visits.equals(visits.sort("user", "time", maintain_order=True))
    days = visits["time"].dt.date()
    assert (days.min(), days.max()) == (date(2025, 3, 1), date(2025, 3, 10))


def test_even_the_idlest_user_appears():
    assert generate_visits(50, 1, visits_a_day=0.01)["user"].n_unique() == 50


def test_the_seed_decides_the_log():
    assert generate_visits(3, 3, seed=1).equals(generate_visits(3, 3, seed=1))
    assert not generate_visits(3, 3, seed=1).equals(generate_visits(3, 3, seed=2))


def test_a_takeover_changes_only_the_first_account_from_its_day_on():
    quiet, taken = (generate_visits(4, 21, takeover=day) for day in (None, date(2024, 1, 15)))
    is_taken = (pl.col("user") == "u000001") & (pl.col("time") >= date(2024, 1, 15))
    assert taken.filter(~is_taken).equals(quiet.filter(~is_taken))
    assert taken.equals(taken.sort("user", "time", maintain_order=True))
    own = quiet.filter(~is_taken, pl.col("host").str.ends_with(".example"), user="u000001")
    favourite = own["host"].mode().min()
    owner, stranger = ((log.filter(is_taken)["host"] == favourite).mean() for log in (quiet, taken))
    assert stranger < owner / 4


def test_users_have_habits_that_drift():
    steady, drifting = (overlaps(generate_visits(20, 56, drift=rate), 7) for rate in (0, 0.05))
    assert steady.diagonal().mean() > 1.5 * steady.mean() > 0.05
    assert drifting.diagonal().mean() < 0.8 * steady.diagonal().mean()


def test_visits_come_in_sittings_and_have_genres():
    visits = generate_visits(10, 7)
    gaps = visits.select(pl.col("time").diff().over("user").dt.total_minutes()).to_series()
    assert 0.8 < (gaps < 10).mean() < 0.97
    genres = Genres().of(visits)
    assert genres.n_unique() >= 12
    assert (genres == "other").mean() < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {"users": 0},
        {"days": 1.5},
        {"drift": 2},
        {"users": 10**7},
        {"start": date.max},
        {"takeover": date.min},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        generate_visits(**options)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_the_command_writes_a_log_that_reads_back(tmp_path, name):
    result = generate("visits", "--users", 3, "--days", 2, "--seed", 4, "--out", tmp_path / name)
    expected = generate_visits(3, 2, seed=4)
    assert f"{len(expected):,}" in result.stdout
    assert read_visits(tmp_path / name, columns=expected.columns).table.equals(expected)


def test_the_command_saves_and_evaluates_random_profiles(tmp_path):
    sizes = "--users", 5, "--dimensions", 200
    result = generate("profiles", *sizes, "--evaluate", "--out", tmp_path / "p.npz")
    assert result.stdout.partition("Accuracy")[2].count(" 100") == 8
    with np.load(tmp_path / "p.npz") as saved:
        changed = np.mean(saved["training"] != saved["testing"])
    assert f"{100 * changed:.1f}% have changed" in result.stdout
    assert generate("profiles").exit_code == 2
