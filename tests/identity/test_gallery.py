import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

from nearveil import DamagedGalleryError, Gallery, InputError, read_visits
from nearveil.identity.bags import grouped, hashed
from nearveil.identity.protocol import split_visits
from nearveil.identity.synthetic import generate_visits
from nearveil.identity.templates import Templates, contrast, kernels
from nearveil.visits.genres import Genres

USER, CUT = pl.col("user"), datetime(2024, 1, 29)


@pytest.fixture(scope="module")
def log():
    return generate_visits(60, days=42, visits_a_day=40)


@pytest.fixture(scope="module")
def names(log):
    """Busiest first."""
    return log.group_by("user").len().sort("len", "user", descending=True)["user"].to_list()


@pytest.fixture(scope="module")
def earlier(log):
    return lambda users: log.filter(USER.is_in(users), pl.col("time") < CUT)


@pytest.fixture(scope="module")
def later(log):
    return lambda users: log.filter(USER.is_in(users), pl.col("time") >= CUT)


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory, earlier, names):
    """The bytes of a gallery of every second user."""
    path = tmp_path_factory.mktemp("gallery") / "half.db"
    with Gallery(path) as gallery:
        gallery.enroll(earlier(names[::2]))
    return path.read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gallery.db"


@pytest.fixture
def gallery(enrolled, path):
    path.write_bytes(enrolled)
    with Gallery(path) as opened:
        yield opened


def claiming(visits, user):
    return visits.with_columns(user=pl.lit(user))


def share(results, decision):
    return np.mean([r.decision == decision for r in results if r.decision != "insufficient"])


def test_the_svm_agrees_with_liblinear():
    rng = np.random.default_rng(0)
    rows = sparse.random_array((400, 60), density=0.1, rng=rng, dtype=np.float32, format="csr")
    positive = rows @ rng.normal(size=60) > 0.5
    sides = [
        (s.indptr.astype(np.int64), s.indices.astype(np.uint32), s.data, np.full(s.shape[0], 0.05))
        for s in (rows[~positive], rows[positive])
    ]
    expected = LinearSVC(C=0.05, fit_intercept=False).fit(rows, positive).coef_[0]
    assert kernels.separate(*sides, np.ones(60, np.float32)) == pytest.approx(expected, abs=0.01)


def test_many_users_are_scored_as_if_each_were_trained_alone(earlier, later, names, monkeypatch):
    """More users than a background holds take the kernel, and reuse the cohort's templates."""
    monkeypatch.setattr(contrast, "MOST_BACKGROUND_USERS", 4)
    table, probes = earlier(names[-7:]), later(names[-7:]).with_columns(bag=USER.rle_id())
    fitted = Templates().fit(table)
    users, histories, _ = grouped(hashed(table, b""), table["user"])
    background = fitted._scorer.background
    scorer = background.scorer(background.train(histories, users), users)
    bags = grouped(hashed(probes, b""), probes["bag"])[1]
    expected = [scorer.explain(bags, np.full(7, user))[0] for user in range(7)]
    assert fitted.decision_function(probes) == pytest.approx(np.transpose(expected), abs=0.01)


def test_identify_finds_the_enrolled_and_not_strangers(gallery, later, names):
    found = {result.probe: result for result in gallery.identify(later(names), top=3)}
    assert np.mean([found[name].match == name for name in names[::2]]) > 0.9
    assert np.mean([found[name].match is None for name in names[1::2]]) >= 0.8
    for result in found.values():
        scores = [candidate.score for candidate in result.candidates]
        assert len(scores) == 3
        assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("far", [0.01, 0.1])
def test_the_false_accept_rate_holds_for_strangers(gallery, later, names, far):
    strangers, results = later(names[1::2]), []
    for shift in range(10):
        claims = dict(zip(names[1::2], np.roll(names[::2], shift).tolist(), strict=True))
        results += gallery.verify(strangers.with_columns(USER.replace(claims)), far=far)
    assert far / 3 < share(results, "accept") < 2 * far
    assert share(gallery.verify(later(names[::2]), far=far), "accept") > 0.8


def test_a_score_that_strangers_seldom_reach_is_challenged_and_not_rejected(gallery, later, names):
    own = gallery.verify(later(names[::2]), far=1e-6)
    assert share(own, "reject") < 0.04 < share(own, "challenge")
    assert share(gallery.verify(claiming(later(names[1:2]), names[0])), "reject") > 0.7


def test_verify_and_identify_give_a_day_one_score(gallery, later, names):
    verified = gallery.verify(later(names[:1]), per="day")[0]
    identified = gallery.identify(later(names[:1]), per="day")[0]
    assert verified.score == pytest.approx(identified.candidates[0].score, rel=1e-4)


def test_a_host_says_more_for_each_day_on_which_it_recurs(gallery, later, names):
    def first_candidate(daily, once):
        """One person's day on five days, and another's on the sixth."""
        days = [
            visits.filter(pl.col("time").dt.date() == pl.col("time").dt.date().mode().min())
            for visits in (later([daily]), later([once]))
        ]
        moved = (
            days[number == 5].with_columns(pl.col("time").dt.replace(month=3, day=4 + number))
            for number in range(6)
        )
        return gallery.identify(claiming(pl.concat(moved), "probe"))[0].candidates[0].user

    assert first_candidate(names[0], names[2]) == names[0]
    assert first_candidate(names[2], names[0]) == names[2]


def test_reasons_name_the_probes_hosts(gallery, later, names):
    (result,) = gallery.verify(later(names[:1]), per="all")
    verdict, host, _ = result.reasons[0].split()
    assert verdict == "for:"
    assert host in later(names[:1])["host"]


def test_what_cannot_be_judged_is_insufficient(gallery, earlier, later, names):
    gallery.enroll(claiming(earlier(names[:1]).head(39), "new"))
    own = later(names[:1])
    cases = claiming(own, "nobody"), claiming(own, "new"), own.head(9)
    results = [gallery.verify(visits, per="all", far=0.5)[0] for visits in cases]
    assert {(r.decision, r.score) for r in results} == {("insufficient", None)}
    assert gallery.identify(own.head(9))[0].match is None
    with pytest.raises(InputError):
        gallery.verify(own.clear())


def test_the_file_is_private_and_holds_no_host(earlier, names, path):
    with Gallery(path) as gallery:
        gallery.enroll(visits := earlier(names[:2]))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not any(host.encode() in path.read_bytes() for host in visits["host"].unique())


def test_enrolling_again_changes_nothing(gallery, earlier, names, path, enrolled):
    assert gallery.enroll(earlier(names[::2])).trained == 0
    assert gallery.enroll(earlier(names[:1])[100:300]).trained == 0
    assert path.read_bytes() == enrolled


def test_overlapping_logs_add_up_to_the_whole(gallery, log, names):
    whole = log.filter(names[0] == USER)
    gallery.enroll(whole.filter(pl.col("time") > datetime(2024, 1, 20)))
    assert {u.user: u.visits + u.waiting for u in gallery.users()}[names[0]] == len(whole)


@pytest.mark.usefixtures("two_folds")
def test_enrolling_one_user_changes_no_other(gallery, earlier, later, names):
    before = gallery.verify(later(names[4:9:2]))
    assert (
        gallery.enroll(pl.concat([earlier(names[1:2]), later(names[:1])]), trust=True).trained == 2
    )
    assert gallery.verify(later(names[4:9:2])) == before
    assert gallery.identify(later(names[1:2]))[0].match == names[1]
    assert gallery.enroll(None, refit=True).trained == 31


@pytest.mark.usefixtures("two_folds")
def test_forgetting_leaves_what_never_enrolling_would(gallery, earlier, later, names, path):
    with sqlite3.connect(path) as db:
        (history,) = db.execute("SELECT value FROM histories WHERE name = ?", names[:1]).fetchone()
    assert gallery.forget(names[0]).trained == 29
    assert names[0].encode() not in path.read_bytes()
    assert history[500:540] not in path.read_bytes()
    after = gallery.verify(later(names[2:5:2]))
    gallery.enroll(None, refit=True)
    assert gallery.verify(later(names[2:5:2])) == after
    with pytest.raises(InputError, match="no user"):
        gallery.forget(names[0])


def test_an_open_gallery_sees_another_writer(gallery, earlier, later, names, path):
    gallery.enroll(earlier(names[1:2]))
    assert gallery.identify(later(names[1:2]))[0].match == names[1]
    with Gallery(path) as other:
        other.forget(names[1])
    assert gallery.identify(later(names[1:2]))[0].match != names[1]


@pytest.mark.usefixtures("two_folds")
def test_writers_at_once_lose_nothing(earlier, names, path):
    def enrol(some):
        with Gallery(path) as gallery:
            gallery.enroll(earlier(some))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enrol, [names[start:12:4] for start in range(4)]))
    assert [user.user for user in Gallery(path).users()] == sorted(names[:12])


@pytest.mark.parametrize("count", [1, 2])
def test_a_few_users_are_judged_by_their_own_days(count, earlier, later, names, path):
    with Gallery(path) as gallery:
        assert gallery.enroll(earlier(names[:count])).background == 0
        own = gallery.verify(later(names[:count]))
        assert share(own, "reject") < 0.35
        assert share(own, "accept") > 0.2 * count
        assert share(gallery.verify(later(names[:count]), per=15), "reject") < 0.35
        assert share(gallery.verify(later(names[:count]), far=1e-6), "accept") < share(
            own, "accept"
        )
        days = [gallery.verify(claiming(later([other]), names[0])) for other in names[10:20]]
        assert share([day for stranger in days for day in stranger], "accept") <= 0.01
        assert {result.match for result in gallery.identify(later(names[10:20]))} == {None}
        with pytest.raises(InputError, match="no background"):
            gallery.watch().feed(later(names[:1]))


def test_a_lone_user_keeps_out_real_strangers(shared, path):
    log = read_visits(shared / "data/browsing/proxy.parquet", columns=["user", "time", "host"])
    split, accepted = split_visits(log), []
    apart = pl.col("time") + pl.duration(weeks=100 * USER.rank("dense"))
    for owner in split.users[:4]:
        with Gallery(path.with_name(owner)) as gallery:
            gallery.enroll(split.earlier.filter(owner == USER))
            strangers = split.later.filter(USER.is_in(split.users[-30:])).with_columns(apart)
            accepted += gallery.verify(claiming(strangers, owner))
    assert share(accepted, "accept") < 0.02


@pytest.mark.usefixtures("two_folds")
def test_a_background_of_the_same_name_is_not_merged_into_a_user(earlier, names, path):
    own, others = earlier(names[:1]), earlier(names[20:30])
    with Gallery(path) as gallery:
        gallery.enroll(own, background=others.with_columns(USER.replace({names[20]: names[0]})))
        assert [user.visits for user in gallery.users()] == [len(own)]
        assert gallery.bystanders() == sorted(names[21:30])


@pytest.mark.usefixtures("two_folds")
def test_enrolling_a_bystander_keeps_their_visits(earlier, later, names, path):
    held, new = earlier(names[20:21]), later(names[20:21]).head(45)
    with Gallery(path) as gallery:
        gallery.enroll(earlier(names[:1]), background=earlier(names[20:30]))
        gallery.enroll(pl.concat([held.tail(10), new]))
        assert {user.user: user.visits for user in gallery.users()}[names[20]] == len(held) + 45
        assert gallery.bystanders() == sorted(names[21:30])


@pytest.mark.usefixtures("two_folds")
def test_a_gallery_that_grows_day_by_day_renews_its_thresholds(earlier, names, path):
    log = earlier(names[:12])
    with Gallery(path) as gallery:
        assert gallery.enroll(log.filter(pl.col("time") < datetime(2024, 1, 2))).background == 0
        assert len(gallery.identify(log, top=4)[0].candidates) == 4
        assert gallery.enroll(log.filter(pl.col("time") < datetime(2024, 1, 6))).background >= 8
        assert "outgrown" in gallery.enroll(log).notes[0]


def test_one_visit_after_a_long_absence_does_not_spoil_a_template(gallery, later, names):
    before = gallery.verify(later(names[:1]), per="all")[0].score
    gallery.enroll(later(names[:1]).head(1).with_columns(time=datetime(2025, 12, 1)), trust=True)
    assert gallery.verify(later(names[:1]), per="all")[0].score > 0.8 * before


@pytest.mark.usefixtures("two_folds")
def test_hours_alone_never_accept(path):
    times = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 1, 5), "10m", eager=True)
    kiosk = pl.DataFrame({"time": times, "host": "intranet.example"})
    with Gallery(path) as gallery:
        gallery.enroll(pl.concat([claiming(kiosk, f"k{number}") for number in range(9)]))
        intruder = claiming(kiosk, "k0").with_columns(host=pl.lit("elsewhere.example"))
        assert share(gallery.verify(intruder, far=0.5), "accept") == 0


def test_one_user_with_a_background(earlier, later, names, path):
    with Gallery(path) as gallery:
        gallery.enroll(earlier(names[:1]), background=earlier(names[20:40]))
        assert ([user.user for user in gallery.users()], gallery.background_users) == (
            names[:1],
            21,
        )
        assert share(gallery.verify(later(names[:1])), "accept") > 0.8
        assert share(gallery.verify(claiming(later(names[1:2]), names[0])), "accept") < 0.2


@pytest.mark.parametrize(
    ("method", "settings", "users"),
    [
        ("nearest", {}, 2),
        ("nearest", {}, 10),
        ("mch", {"n_hashes": 200, "rounds": 3}, 10),
        ("bins", {"n_hashes": 50, "rounds": 3}, 2),
    ],
)
@pytest.mark.usefixtures("two_folds")
def test_the_papers_methods(method, settings, users, earlier, names, path):
    with Gallery(path) as gallery:
        gallery.enroll(visits := earlier(names[:users]), method=method, **settings)
        assert all(r.candidates[0].user == r.probe for r in gallery.identify(visits))
        assert share(gallery.verify(visits, per="all"), "accept") == 1
        with pytest.raises(InputError, match=f"method {method}"):
            gallery.enroll(visits, method="templates")
    with pytest.raises(InputError, match="another genre set"):
        Gallery(path, genres=Genres(rules=[{"*navy*": "navy"}])).verify(visits)


def test_another_time_zone_is_refused(gallery, later, names):
    with pytest.raises(InputError, match="Pacific/Chatham"):
        gallery.verify(read_visits(later(names[:1]), timezone="Pacific/Chatham"))


def test_another_name_of_the_zone_is_the_same_zone(earlier, later, names, path):
    with Gallery(path) as gallery:
        gallery.enroll(read_visits(earlier(names[:1]), timezone="Asia/Calcutta"))
        probes = read_visits(later(names[:1]), timezone="Asia/Kolkata")
        assert gallery.verify(probes) == gallery.verify(later(names[:1]))
        assert gallery.enroll(probes, trust=True).trained == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: os.urandom(5000),
        lambda data: (
            data[:4096] + bytes(byte ^ (i % 3001 == 0) for i, byte in enumerate(data[4096:]))
        ),
    ],
    ids=["cut short", "foreign", "flipped bits"],
)
def test_a_damaged_gallery_is_refused(damage, enrolled, path, later, names):
    path.write_bytes(damaged := damage(enrolled))
    with pytest.raises(DamagedGalleryError):
        Gallery(path).verify(later(names[:1]))
    assert path.read_bytes() == damaged


def test_another_database_is_left_alone(path, earlier, names):
    with sqlite3.connect(path) as db:
        db.execute("CREATE TABLE urls (url)")
    with pytest.raises(InputError, match="not a gallery"):
        Gallery(path).enroll(earlier(names[:1]))
