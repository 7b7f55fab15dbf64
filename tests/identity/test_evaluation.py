from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from nearveil.errors import InputError
from nearveil.identity import evaluation
from nearveil.identity.evaluation import METHODS, evaluate
from nearveil.identity.protocol import make_probes, split_visits
from nearveil.identity.synthetic import generate_visits
from nearveil.visits.profiles import build_profiles

FEW_HASHES = {"n_hashes": 500, "rounds": 3}


def log(**days_by_user):
    """Each user's number of visits on 1 January, 2 January and so on."""
    rows = [
        (user, datetime(2024, 1, day) + timedelta(minutes=minute), f"{user}.example")
        for user, counts in days_by_user.items()
        for day, count in enumerate(counts, 1)
        for minute in range(count)
    ]
    return pl.DataFrame(rows[::-1], ["user", "time", "host"], orient="row")


def sizes(table, column="user"):
    return dict(table[column].value_counts().rows())


def test_each_user_is_cut_at_the_midnight_nearest_70_percent():
    split = split_visits(log(a=[30, 35, 20, 15], b=[1, 99], c=[99, 1], once=[50]))
    assert sizes(split.earlier) == {"a": 65, "b": 1, "c": 99}
    assert sizes(split.later) == {"a": 35, "b": 99, "c": 1}
    assert (split.users, split.left_out, split.first_later_day) == (["a", "b", "c"], 1, None)


@pytest.mark.parametrize("cut", ["date", date(2024, 1, 3)])
def test_one_date_keeps_leavers_as_rivals_and_drops_newcomers(cut):
    split = split_visits(log(stays=[20, 20, 20], leaves=[30], arrives=[0, 0, 10]), cut)
    assert (split.users, split.left_out) == (["leaves", "stays"], 1)
    assert (sizes(split.later), split.first_later_day) == ({"stays": 20}, date(2024, 1, 3))


def test_probes_are_whole_days_or_full_runs_and_name_no_user():
    split = split_visits(log(a=[9, 19, 20, 70], b=[9], c=[9, 49]), date(2024, 1, 2))
    expected = {
        "all": ([109, 49], [0, 2]),
        "day": ([20, 70, 49], [0, 0, 2]),
        50: ([50, 50], [0, 0]),
    }
    for per, (lengths, truth) in expected.items():
        probes = make_probes(split, per)
        assert sizes(probes.table, "bag") == dict(enumerate(lengths))
        assert probes.truth.tolist() == truth
        assert "user" not in probes.table.columns
    assert sizes(make_probes(split, "day")[1:3].table, "bag") == {0: 70, 1: 49}
    assert len(make_probes(split, 500)) == 0


def test_a_sample_of_probes_is_even_over_users():
    split = split_visits(log(a=[1, 500], b=[1, 3], c=[1, 500]))
    probes = make_probes(split, 1, most=23)
    assert (probes.counts, probes.available) == ({0: 10, 1: 3, 2: 10}, 1_003)
    assert probes.table["host"].to_list() == [f"{split.users[n]}.example" for n in probes.truth]


def test_the_real_logs_split_as_in_the_study(shared):
    visits = pl.read_parquet(shared / "data/browsing/proxy.parquet").rename({"timestamp": "time"})
    split = split_visits(visits)
    assert [len(make_probes(split, per)) for per in ("all", "day", 50)] == [75, 597, 4_221]


def test_every_method_is_measured_on_every_kind_of_probe():
    found = evaluate(generate_visits(10, 28), hashing=FEW_HASHES)
    results = {(result.method, result.per): result for result in found.results}
    assert set(results) == {(method, per) for method in METHODS for per in ("all", "day", 50)}
    parts = found.split.earlier, found.split.later
    earlier, later = (build_profiles(part).vectors.toarray() for part in parts)
    distances = cdist(later, earlier)
    is_near_enough = distances <= -results["nearest", "all"].measures.eer_threshold
    assert is_near_enough.sum() - is_near_enough.trace() == pytest.approx(
        90 * results["nearest", "all"].measures.eer.value, abs=3
    )
    assert found.profile_measures["noise"] == np.mean(earlier != later)
    assert results["templates", "day"].measures.top1.low > 0.8
    assert results["mch", 50].parameters == (500, 1, 3)
    for result in found.results:
        rates = result.measures
        assert rates.top1.low <= rates.top1.value <= rates.top5.value
        assert rates.far.value <= 0.01
    profiles = found.profile_measures
    assert profiles["true_noise"] == pytest.approx(profiles["noise"] / (1 - profiles["sparsity"]))


def test_every_method_finds_users_who_keep_their_own_hours():
    visits = log(a=[30] * 21, b=[30] * 21, c=[30] * 21)
    visits = visits.with_columns(pl.col("time") + pl.duration(hours=pl.col("user").rank("dense")))
    for result in evaluate(visits, probes=["all", "day"], hashing={"width": 1}).results:
        assert (result.measures.top1, result.measures.eer) == ((1, 1, 1), (0, 0, 0))


def test_nothing_leaks_from_the_later_part():
    visits = generate_visits(20, 14)
    names = visits["user"].unique().sort()
    # From the cut on, each user's visits go under the next user's name.
    moved = pl.col("user").replace_strict(names, np.roll(names.to_numpy(), 1).tolist())
    is_later = pl.col("time") >= datetime(2024, 1, 11)
    visits = visits.with_columns(user=pl.when(is_later).then(moved).otherwise("user"))
    found = evaluate(visits, methods=["templates"], probes=["day"], cut=date(2024, 1, 11))
    assert found.results[0].measures.top1.value < 0.05


def test_a_large_log_is_refused_or_sampled(monkeypatch):
    monkeypatch.setattr(evaluation, "MOST_USERS", 5)
    monkeypatch.setattr(evaluation, "MOST_PAIRS", 40)
    visits = generate_visits(8, 10)
    with pytest.raises(InputError, match="--users"):
        evaluate(visits)
    found = evaluate(visits, users=4, methods=["nearest"], probes=[5])
    assert (len(found.split.users), found.split.sampled_from, len(found.probes[5])) == (4, 8, 10)
    assert split_visits(visits, users=8).sampled_from is None


@pytest.mark.parametrize(
    ("visits", "options", "message"),
    [
        (log(a=[5, 5]), {}, "has 1 user,"),
        (log(a=[5], b=[5]), {}, "different days"),
        (log(a=[5], b=[5]), {"cut": "date"}, "different days"),
        (log(a=[5, 5], b=[5, 5]), {"cut": date(2030, 1, 1)}, "both sides"),
        (log(a=[5, 5], b=[5, 5]), {"cut": "week"}, "choose 'user'"),
        (log(a=[5, 5], b=[5, 5]), {"probes": ["day"]}, "enough later visits"),
        (log(a=[5, 5], b=[5, 5]), {"methods": ["svm"]}, "method is 'svm'"),
        (log(a=[5, 5], b=[5, 5]).drop("time"), {}, "read_visits"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(visits, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(visits, **options)
