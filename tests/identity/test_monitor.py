import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Gallery, InputError, generate_visits, read_visits
from nearveil.cli import main
from nearveil.identity.bags import VISIT, sitting_starts
from nearveil.identity.gallery.store import Store
from nearveil.identity.monitor.account import Account, Rise, Sitting
from nearveil.identity.monitor.reasons import _habits, explained
from nearveil.visits import scan_visits

USER, TIME = pl.col("user"), pl.col("time")
START, TAKEOVER = datetime(2024, 1, 22), datetime(2024, 1, 24)
FROZEN = Path(__file__).parent / "frozen"


@pytest.fixture(scope="module")
def log():
    """Named by how busy they are. Only the second busiest, `stranger`, is never enrolled."""
    log = generate_visits(14, days=42, visits_a_day=70).select("user", "time", "host")
    busiest = log.group_by("user").len().sort("len", "user", descending=True)["user"]
    names = dict(zip(busiest, ["victim", "stranger", "colleague"], strict=False))
    log = log.with_columns(USER.replace(names)).sort("time", maintain_order=True)
    return log.with_columns(
        client_ip="10.0.0." + USER.rank("dense").cast(str), user_agent=USER + "/1"
    )


@pytest.fixture(scope="module")
def enrolled(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("monitor") / "gallery.db"
    earlier = log.filter(TIME < START, USER != "stranger")
    columns = ["user", "time", "host", "client", "agent"]
    visits = read_visits(earlier, timezone="Europe/Paris", columns=columns)
    with Gallery(path) as gallery, pytest.MonkeyPatch.context() as patch:
        # Under one salt in ten, the owner's last day looks odd and joins the incident.
        patch.setattr("os.urandom", lambda size: b"1" * size)
        gallery.enroll(visits)
    return path


@pytest.fixture
def path(enrolled, tmp_path):
    return Path(shutil.copy(enrolled, tmp_path))


@pytest.fixture
def gallery(path):
    with Gallery(path) as opened:
        yield opened


def taken(log, by="stranger", until=datetime(2024, 1, 31), end=None):
    """The victim's account, with someone else on it for a while."""
    who = pl.when(TIME.is_between(TAKEOVER, until)).then(pl.lit(by)).otherwise(pl.lit("victim"))
    days = log.filter(TIME.is_between(START, end or until), who == USER)
    return days.with_columns(user=pl.lit("victim"))


def run(*arguments, **more):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **more)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def member(gallery, user="victim"):
    return next(found for found in gallery.users() if found.user == user)


def test_sittings_end_at_pauses_once_they_are_long_enough():
    seconds = np.r_[0:20, 1300:1305, 3000:3012, 9000:11100]
    assert sitting_starts(seconds) == [0, 20, 37, 1037, 2037]
    for end in range(1, len(seconds), 50):
        assert sitting_starts(seconds[:end]) == [s for s in sitting_starts(seconds) if s < end]


def test_each_day_adds_its_worst_sitting_to_a_sum_that_stops_at_zero():
    days = [[-3], [0.5, -2], [-1], [-1, 1], [0.4, 0.7, 1.1], [-9], [-9], [-9], [-1]]
    sittings = [
        Sitting(86_400 * day + hour, 86_400 * day + hour, 20, 20, True, evidence)
        for day, each in enumerate(days)
        for hour, evidence in enumerate(each)
    ]
    small, large = Account(sittings).rises(level=1.5)
    assert (small.raised_by, small.is_over) == (None, True)
    assert (large.start, large.raised_by.evidence, large.evidence) == (3 * 86_400 + 1, 0.7, 1.7)
    assert large.is_over
    assert not [*Account(sittings[:-2]).rises(level=1.5)][-1].is_over


def test_one_takeover_is_one_incident_with_reasons(gallery, log):
    (incident,) = gallery.watch().feed(taken(log))
    assert "2024-01-24" <= incident.time[:10] <= "2024-01-26" and incident.start.endswith("+01:00")
    assert incident.start < incident.time < incident.end
    theirs = log.filter(USER == "stranger")
    assert incident.new_clients == [theirs["client_ip"][0]]
    assert incident.new_agents == ["stranger/1"]
    known = log.filter(USER == "victim", TIME < START)["host"]
    assert incident.new_hosts and {*incident.new_hosts} <= {*theirs["host"]} - {*known}
    assert (incident.resembles, incident.severity) == (None, "high")
    assert gallery.incidents() == [incident]
    own = log.filter(USER == "victim", TIME.dt.date() == date(2024, 2, 1))
    assert gallery.verify(own)[0].decision == "challenge"
    gallery.close_incident(incident.id, "intruder")
    assert gallery.verify(own)[0].decision == "accept"


def test_a_host_of_the_owners_is_never_a_reason_against_them(gallery, log):
    known = {*log.filter(USER == "victim", TIME < START)["host"]}
    results = gallery.verify(log.filter(TIME > START).with_columns(user=pl.lit("victim")), per=30)
    against = {why.split()[1] for r in results for why in r.reasons if why.startswith("against")}
    assert against and not against & known


def test_reasons_name_missing_habits_and_admit_a_short_history():
    history = np.zeros(10, VISIT)
    history["second"], history["host"] = np.arange(10) * 43_200, [1, 2] * 5
    names = {1: "one.example", 2: "two.example"}
    told = [
        explained(
            Rise(0, 0),
            visits,
            names,
            known,
            origins=[],
            resembles=None,
            floods={},
            names=names,
            judged=1,
        ).reasons
        for visits, known in [
            (history, history),
            (history[::2], history),
            (history[:1], history[:4]),
        ]
    ]
    assert told[0] == [] and told[1][0].endswith("such as two.example")
    assert told[2] == ["short history: this is compared with only 2 of the owner's days"]


def test_a_few_missing_habits_with_no_names_are_no_reason():
    history = np.zeros(9, VISIT)
    history["second"], history["host"] = np.arange(9) * 28_800, [1, 2, 3] * 3
    assert _habits(history[:2], history, {}) == ""
    assert _habits(history[:1], history, {}).endswith("2 of the owner's 3 most regular hosts")


def test_the_owner_raises_none(gallery, log):
    assert gallery.watch().feed(taken(log, by="victim")) == []


@pytest.mark.usefixtures("two_folds")
def test_a_colleague_is_named_until_forgotten(gallery, log, path):
    (incident,) = gallery.watch().feed(taken(log, by="colleague").drop("user_agent"))
    assert incident.reasons[0] == "resembles the user colleague"
    gallery.forget("colleague")
    assert b"colleague" not in path.read_bytes()


@pytest.mark.usefixtures("two_folds")
def test_a_spelling_that_was_joined_is_forgotten_too(gallery, log, path):
    gallery.watch().feed(taken(log, by="colleague"))
    with closing(Store(path, create=False)) as store, store.writing():
        account = store.require("accounts", "victim", Account)
        account.incidents[0].resembles = "COLLEAGUE"
        store.put("accounts", "victim", account)
    gallery.forget("colleague")
    assert b"COLLEAGUE" not in path.read_bytes()


def test_a_flood_at_night_is_an_incident_at_once_and_is_not_accepted(gallery, log):
    night = pl.datetime_range(
        START + timedelta(hours=3), START + timedelta(hours=4), "2s", eager=True
    )
    own = log.filter(USER == "victim", TIME.dt.date() == START.date()).select(
        "user", "time", "host"
    )
    flood = pl.DataFrame({"user": "victim", "time": night, "host": "drop.example"})
    day = pl.concat([flood, own], how="vertical_relaxed").sort("time")
    assert gallery.verify(own)[0].decision == "accept"
    (verdict,) = gallery.verify(day)
    assert verdict.decision != "accept" and "drop.example" in verdict.reasons[0]
    (incident,) = gallery.watch().feed(day)
    assert (incident.new_hosts[0], incident.severity) == ("drop.example", "high")
    assert {"unusual volume", "unusual hours"} <= {r.partition(":")[0] for r in incident.reasons}


def burst_of(a_second, visits=2000):
    night = [START + timedelta(hours=3, seconds=number // a_second) for number in range(visits)]
    return pl.DataFrame({"user": "victim", "time": night, "host": "drop.example"})


@pytest.mark.parametrize(
    ("a_second", "size", "overlap"), [(10, 333, 40), (100, 350, 0), (2000, 2000, 0)]
)
def test_a_burst_is_one_incident_however_it_is_cut(gallery, a_second, size, overlap):
    burst, watch = burst_of(a_second), gallery.watch()
    for first in range(0, len(burst), size):
        assert watch.feed(burst[max(0, first - overlap) : first + size]) == []
    (incident,) = watch.idle(1200)
    assert incident.reasons[0].startswith("flood of visits to a new host: drop.example")
    assert watch.feed(burst) + watch.idle(1200) == []
    (incident,) = gallery.incidents()
    assert incident.reasons[0].endswith("(2,000)") and incident.start[11:19] == "03:00:00"


@pytest.mark.parametrize(("a_second", "visits", "floods"), [(1, 200, 1), (1, 170, 0), (9, 999, 0)])
def test_a_small_burst_is_a_flood_only_if_it_fills_three_minutes(gallery, a_second, visits, floods):
    watch = gallery.watch()
    found = watch.feed(burst_of(a_second, visits)) + watch.idle(1200)
    assert sum("flood" in incident.reasons[0] for incident in found) == floods


def test_a_burst_of_ten_requests_a_second_is_not_accepted(gallery, log):
    own = log.filter(USER == "victim", TIME.dt.date() == START.date())
    burst = burst_of(10)
    (verdict,) = gallery.verify(pl.concat([burst, own[burst.columns]], how="vertical_relaxed"))
    assert verdict.decision == "challenge" and "drop.example" in verdict.reasons[0]


def flood_on(day, visits=2300, host="drop.example"):
    times = [day + timedelta(hours=2, seconds=2 * number) for number in range(visits)]
    return pl.DataFrame({"user": "victim", "time": times, "host": host})


def test_a_flood_escalates_an_open_incident_and_is_not_vouched_for_unseen(gallery, log, path):
    (shown,) = gallery.watch().feed(taken(log).drop("client_ip", "user_agent"))
    assert shown.severity != "high"
    gallery.enroll(flood := flood_on(datetime(2024, 2, 1)))
    for incident in shown, shown.id:
        with pytest.raises(InputError, match="new evidence"):
            gallery.close_incident(incident, "owner")
    done = run("watch", "-", "--gallery", path, "--json", "--exit-status", input=flood.write_csv())
    (again,) = lines(done)
    assert (done.exit_code, again["id"], again["severity"]) == (3, shown.id, "high")
    assert "drop.example (2,300)" in again["reasons"][0]
    assert gallery.watch().feed(flood) == []
    (third,) = gallery.watch().feed(flood_on(datetime(2024, 2, 2), host="other.example"))
    assert "other.example" in third.reasons[0]


def test_the_timeline_of_a_long_incident_shows_its_late_flood(gallery, log):
    gallery.watch().feed(taken(log))
    gallery.watch().feed(flood_on(datetime(2024, 2, 25)))
    (timeline,) = gallery.timelines()
    assert (timeline.incident.start[:7], timeline.days[-1]) == ("2024-01", "2024-02-25")
    assert sum(timeline.hours[-1]) >= 2300


def test_a_new_address_and_agent_escalate_an_open_incident(gallery, log):
    stream = taken(log, until=datetime(2024, 2, 3))
    (first,) = gallery.watch().feed(taken(log).drop("client_ip", "user_agent"))
    (again,) = gallery.watch().feed(stream.filter(datetime(2024, 1, 31) < TIME))
    assert (again.id, again.severity, again.new_agents) == (first.id, "high", ["stranger/1"])


def test_closing_as_the_owners_does_not_learn_a_sitting_that_is_not_judged(gallery, log):
    (incident,) = gallery.watch().feed(taken(log))
    gallery.watch().feed(flood := flood_on(datetime(2024, 2, 1), 900))
    gallery.close_incident(incident.id, "owner")
    assert gallery.verify(flood)[0].learnt == 0


def test_closing_a_flood_asks_first_and_erases_only_the_flood(gallery, log, path):
    doubtful = taken(log, until=datetime(2024, 1, 24, 23, 59), end=datetime(2024, 1, 25))
    own = log.filter(
        USER == "victim", TIME.is_between(datetime(2024, 1, 25, 6), datetime(2024, 1, 27))
    )
    watch = gallery.watch(false_alarms=0.01)
    assert watch.feed(doubtful) == []
    (incident,) = watch.feed(flood_on(datetime(2024, 1, 25)))
    assert watch.feed(own) == []
    assert incident.ranges == ["2024-01-25T02:00:00+01:00/2024-01-25T03:16:38+01:00"]
    close, waiting = ("gallery", "close", incident.id, "--as", "intruder"), member(gallery).waiting
    refused = run(*close, "--gallery", path, input="")
    assert "03:16:38" in refused.stderr and member(gallery).waiting == waiting
    assert run(*close, "--gallery", path, input="y\n").exit_code == 0
    assert member(gallery).waiting == len(doubtful) + len(own)


def test_origins_of_later_logs_stand_in_for_a_history_with_none():
    day = 86_400
    account = Account(new_origins={"client own": day + 5, "client other": 3 * day + 9})
    for start in day, 3 * day:
        assert account.unfamiliar_origins(start, 4 * day) == ["client other"]


def test_trusted_visits_no_longer_wait(gallery, log):
    own = taken(log, by="victim", until=datetime(2024, 1, 27))
    assert gallery.enroll(own).waiting == len(own)
    early = own.filter(TIME < TAKEOVER)
    assert gallery.enroll(early, trust=True).waiting == len(own) - len(early)


@pytest.mark.parametrize(("size", "overlap"), [(601, 0), (750, 40)])
def test_cuts_overlaps_and_repeats_change_no_incident(enrolled, tmp_path, log, size, overlap):
    other = log.filter(USER == "colleague", TIME.is_between(START, datetime(2024, 1, 31)))
    stream = pl.concat([taken(log), other]).sort("time")
    stream = stream.select(pl.all().gather(np.repeat(np.arange(len(stream)), 2)[1:]))
    whole, cut = (Gallery(shutil.copy(enrolled, tmp_path / name)) for name in "ab")
    with whole, cut:
        expected, found = whole.watch().feed(stream), []
        for first in range(0, len(stream), size):
            found += cut.watch().feed(stream[max(0, first - overlap) : first + size])
        found += cut.watch().feed(stream)
        assert expected
        assert [i.id for i in found] == [i.id for i in expected]
        assert cut.incidents() == whole.incidents()


def test_an_incident_whose_delivery_failed_is_delivered_by_the_next_watch(gallery, log):
    with pytest.raises(ZeroDivisionError):
        gallery.watch().feed(taken(log), lambda incidents: 1 / 0)
    assert len(gallery.watch().feed(None)) == 1
    assert gallery.watch().feed(None) == []


def test_silence_ends_a_sitting(gallery, log):
    watch = gallery.watch()
    times = pl.datetime_range(START, START + timedelta(minutes=10), "1s", eager=True)
    assert watch.feed(pl.DataFrame({"user": "VICTIM", "time": times, "host": "x.example"})) == []
    assert watch.idle(600) == []
    assert [incident.user for incident in watch.idle(1200)] == ["victim"]


def test_an_owner_is_learnt_after_a_week(gallery, log):
    own = taken(log, by="victim", until=datetime(2024, 2, 6))
    before, done = member(gallery), gallery.enroll(own)
    after = member(gallery)
    assert START.isoformat() < after.last < (own["time"][-1] - timedelta(6)).isoformat()
    assert after.visits + after.waiting == before.visits + len(own)
    assert (done.waiting, done.incidents) == (after.waiting, 0)
    assert gallery.enroll(own).trained == 0
    results = gallery.verify(own)
    assert [r.learnt > 0 for r in results] == [r.period <= after.last for r in results]


def test_idle_days_do_not_serve_the_quarantine(gallery, log):
    own = log.filter(USER == "victim", TIME >= START, TIME.dt.ordinal_day().is_in([22, 23, 38]))
    assert gallery.enroll(own).waiting == len(own)


def test_an_intruder_is_never_learnt_and_a_later_watch_still_reports_them(gallery, log):
    before, stream = member(gallery), taken(log, until=datetime(2024, 2, 12))
    assert gallery.enroll(stream).incidents == 1
    assert member(gallery).visits == before.visits
    assert "accept" not in {r.decision for r in gallery.verify(stream.filter(TIME > TAKEOVER))}
    assert len(gallery.watch().feed(stream)) == 1


def test_with_no_background_an_intruder_is_not_learnt_either(log, tmp_path):
    with Gallery(tmp_path / "alone.db") as gallery:
        gallery.enroll(log.filter(USER == "victim", TIME < START))
        assert gallery.enroll(taken(log, until=datetime(2024, 2, 12))).trained == 0


def test_visits_that_waited_with_no_background_are_judged_once_there_is_one(log, tmp_path):
    earlier = log.filter(TIME < START, USER != "stranger")
    with Gallery(tmp_path / "alone.db") as gallery:
        gallery.enroll(earlier.filter(USER == "victim"))
        gallery.enroll(taken(log, until=datetime(2024, 2, 12)), background=earlier)
        done = gallery.enroll(None)
        assert (done.trained, done.incidents) == (0, 1)
        assert len(gallery.watch().feed(None)) == 1


def test_a_lapsed_incidents_days_wait_while_later_ones_are_learnt(gallery, path, log, tmp_path):
    stream = taken(log, until=datetime(2024, 1, 27), end=datetime(2024, 2, 12))
    gallery.enroll(stream)
    gallery.enroll(stream)
    (incident,) = gallery.incidents()
    assert incident.status == "lapsed"
    assert member(gallery).last > "2024-02-01"
    intruder = stream.filter(TIME.is_between(TAKEOVER, datetime(2024, 1, 27)))
    assert not any(result.learnt for result in gallery.verify(intruder))
    (empty := tmp_path / "empty.log").touch()
    run("watch", empty, "--gallery", path)
    reminder = run("watch", empty, "--gallery", path).stderr
    assert "1 lapsed incident still to close" in reminder and "gallery close" in reminder


def test_a_lapsed_incident_outlasts_its_first_day_and_then_frees_the_rest(gallery, log):
    gallery.enroll(stream := taken(log, until=datetime(2024, 1, 27), end=datetime(2024, 2, 12)))
    (incident,) = gallery.incidents()
    first = date.fromisoformat(incident.start[:10])
    gallery.erase("victim", first, first)
    gallery.enroll(None)
    assert gallery.incidents() == [incident]
    rest = stream.filter(TIME.is_between(datetime(2024, 1, 25), datetime(2024, 1, 27)))
    assert not any(result.learnt for result in gallery.verify(rest))
    gallery.close_incident(incident.id, "owner")
    assert all(result.learnt == result.visits for result in gallery.verify(rest))


@pytest.mark.usefixtures("two_folds")
def test_erasing_all_of_a_lapsed_incident_removes_it(gallery, log):
    gallery.enroll(taken(log, until=datetime(2024, 1, 27), end=datetime(2024, 2, 12)))
    gallery.erase("victim", date(2024, 1, 22), date(2024, 1, 27))
    assert gallery.incidents() == []


def old_log(log, user, days=21):
    """Somebody's later days, on the victim's account and before all of its history."""
    later = log.filter(user == USER, TIME.is_between(START, START + timedelta(days)))
    return later.with_columns(TIME - timedelta(weeks=6), user=pl.lit("victim"))


@pytest.mark.parametrize("has_background", [True, False])
def test_an_old_log_is_learnt_only_if_it_is_the_owners(path, log, has_background):
    with Gallery(path if has_background else path.with_name("alone.db")) as gallery:
        gallery.enroll(log.filter(USER == "victim", TIME < START))
        before = member(gallery).visits
        for days in 1, 21:
            done = gallery.enroll(theirs := old_log(log, "stranger", days))
            assert f"did not learn or store {len(theirs):,} old visits of victim" in done.notes[0]
        assert member(gallery).visits == before
        gallery.enroll(own := old_log(log, "victim"))
        assert member(gallery).visits - before > (0.8 if has_background else 0.5) * len(own)


def test_an_account_with_an_open_incident_learns_no_old_log_unless_it_is_trusted(gallery, log):
    gallery.watch().feed(taken(log))
    before, own = member(gallery).visits, old_log(log, "victim")
    assert gallery.enroll(own).trained == 0
    gallery.enroll(own, trust=True)
    assert member(gallery).visits == before + len(own)


def test_a_second_logs_visits_on_a_day_that_waits_are_not_dropped_in_silence(gallery, log):
    gallery.enroll(stream := taken(log, until=datetime(2024, 1, 27), end=datetime(2024, 2, 12)))
    assert gallery.enroll(stream).notes == ()
    late = burst_of(1, 30).with_columns(TIME + timedelta(days=3))
    assert "did not learn or store 30 old visits of victim" in gallery.enroll(late).notes[0]


def test_a_stale_template_rejects_less_and_accepts_no_more(gallery, log):
    day = log.filter(USER == "victim", TIME.dt.date() == START.date())
    fresh, young, stale = (
        gallery.verify(day.with_columns(TIME + timedelta(weeks=weeks)))[0] for weeks in (0, 3, 20)
    )
    assert fresh.needed == stale.needed
    assert fresh.rejected_below == young.rejected_below > stale.rejected_below + 1


def test_closing_as_the_owners_learns_and_as_an_intruders_erases_for_good(gallery, log):
    stream = taken(log)
    (incident,) = gallery.watch().feed(stream)
    suspect = stream.filter(datetime.fromisoformat(incident.start[:10]) <= TIME)
    assert gallery.close_incident(incident.id, "owner").status == "owner"
    assert all(result.learnt == result.visits for result in gallery.verify(suspect))
    gallery.close_incident(incident.id, "intruder")
    gallery.enroll(stream, trust=True)
    assert not any(result.learnt for result in gallery.verify(suspect))
    assert gallery.watch().feed(stream) == []
    with pytest.raises(InputError, match="erased"):
        gallery.close_incident(incident.id, "owner")


@pytest.mark.parametrize("verdict", ["owner", "intruder"])
def test_one_line_from_the_future_does_not_blind_the_monitor(gallery, log, verdict):
    stream = taken(log)
    stray = stream.head(1).with_columns(TIME.dt.offset_by("60y"))
    assert "ahead of this machine's clock" in gallery.enroll(stray, trust=True).notes[0]
    (incident,) = (watch := gallery.watch()).feed(pl.concat([stream, stray]))
    assert gallery.close_incident(incident.id, verdict).end < "2024-02"
    later = log.filter(USER == "colleague", datetime(2024, 2, 1) < TIME)
    assert len(watch.feed(later.with_columns(user=pl.lit("victim")))) == watch.tally.future == 1


@pytest.mark.usefixtures("two_folds")
def test_erased_days_stay_erased(gallery, log):
    own = log.filter(USER == "victim", TIME < START)
    gallery.erase("victim", date(2024, 1, 8), date(2024, 1, 9))
    gallery.enroll(own)
    assert member(gallery).visits == len(own.filter(~TIME.dt.day().is_in([8, 9]))) < len(own)
    with pytest.raises(InputError, match="whole history"):
        gallery.erase("victim", date(2020, 1, 1), date(2030, 1, 1))


@pytest.mark.usefixtures("two_folds")
def test_forgetting_erases_incidents_and_waiting_visits(gallery, log, path):
    (incident,) = gallery.watch().feed(taken(log))
    gallery.forget("victim")
    assert gallery.incidents() == []
    for text in "victim", "stranger/1", incident.new_hosts[0]:
        assert text.encode() not in path.read_bytes()


def test_a_gallery_of_format_1_is_watched_and_keeps_its_answers(tmp_path):
    path = shutil.copy(FROZEN / "background.db", tmp_path)
    with Gallery(path) as gallery:
        before = gallery.verify(FROZEN / "probes.csv"), gallery.identify(FROZEN / "probes.csv")
        assert Path(path).read_bytes() == (FROZEN / "background.db").read_bytes()
        (watch := gallery.watch()).feed(FROZEN / "probes.csv")
        assert watch.tally.days
    with Gallery(path) as gallery, closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        assert (
            gallery.verify(FROZEN / "probes.csv"),
            gallery.identify(FROZEN / "probes.csv"),
        ) == before


def test_a_gallery_of_format_1_judges_an_old_log(tmp_path):
    old = pl.read_csv(FROZEN / "probes.csv", try_parse_dates=True)
    old = old.filter(USER == "u000001").with_columns(TIME - timedelta(weeks=4))
    with Gallery(shutil.copy(FROZEN / "background.db", tmp_path)) as gallery:
        before = member(gallery, "u000001").visits
        gallery.enroll(old)
        assert before < member(gallery, "u000001").visits <= before + len(old)


def test_a_gallery_of_format_2_keeps_its_incident_and_its_waiting_visits(tmp_path):
    """Never make this file again: a later format gets a file of its own beside it."""
    expected = json.loads((FROZEN / "watched.json").read_text())
    with Gallery(shutil.copy(FROZEN / "watched.db", tmp_path)) as gallery:
        assert {found.user: found.waiting for found in gallery.users()} == expected["waiting"]
        (incident,) = gallery.watch().feed(None)
        assert incident.as_dict() == expected["incident"] | {"ranges": ["2024-01-08/2024-01-08"]}
        before = member(gallery, incident.user)
        gallery.close_incident(incident.id, "owner")
        after = member(gallery, incident.user)
        assert after.visits - before.visits == before.waiting - after.waiting > 400


def test_unknown_names_leave_nothing_behind(gallery, log, path):
    size, watch = path.stat().st_size, gallery.watch()
    watch.feed(log.head(5000).with_columns(user=pl.int_range(5000).cast(str)))
    assert (len(watch.unwatched), path.stat().st_size) == (1000, size)


def test_a_watch_remembers_few_names_and_still_joins_spellings(gallery, log, monkeypatch):
    monkeypatch.setattr("nearveil.visits.stream._NAMES_KEPT", 50)
    unknown = log.head(5000).with_columns(user=pl.int_range(5000).cast(str))
    own = taken(log, by="victim")
    parts = [unknown, own[:99], own[99:].with_columns(user=pl.lit("Victim"))]
    stream, watch = scan_visits(parts, timezone="Europe/Paris"), gallery.watch()
    watch.feed(stream)
    assert watch.watched == {"victim": len(own)}
    assert stream.summary.users == len(stream._people._met) == 50


def test_the_commands_of_a_daily_job(path, log, tmp_path):
    where, page = ("--gallery", path), tmp_path / "incidents.html"
    text = taken(log).with_columns(user_agent="<script>" + pl.col("user_agent")).write_csv()
    done = run("watch", "-", *where, "--ecs", "--exit-status", "--report", page, input=text)
    (alert,) = lines(done)
    assert done.exit_code == 3 and "Visits in an hour" in page.read_text()
    assert (alert["event"]["kind"], alert["user"]["name"]) == ("alert", "victim")
    assert alert["event"]["id"] in page.read_text()
    assert "&lt;script&gt;" in page.read_text() and "<script>" not in page.read_text()
    (empty := tmp_path / "empty.log").touch()
    (header := tmp_path / "header.csv").write_text("user,time,host\n")
    for quiet in empty, header, "-":
        assert run("watch", quiet, *where, "--exit-status", input="").exit_code == 0
    assert run("enroll", empty, *where).exit_code == 0
    assert [i["id"] for i in lines(run("gallery", "incidents", *where, "--json"))] == [
        alert["event"]["id"]
    ]
    assert (
        "erased"
        in run("gallery", "close", alert["event"]["id"], "--as", "intruder", "--yes", *where).stdout
    )
    assert lines(run("gallery", "incidents", *where, "--json")) == []
    assert run("gallery", "close", "nothing", "--as", "owner", *where).exit_code == 2
    assert run("gallery", "erase", "victim", "2024-01-22", "2024-01-23", *where).exit_code == 0
    assert run("watch", "-", *where, input="no log\nat all 2024\n").exit_code == 2


def test_a_live_watch_notes_every_bad_piece_and_stops_at_ambiguous_dates(path, monkeypatch):
    def pieces(*_):
        for written in "31/01/2024 10:00", "never", "never", "01/02/2024 10:00":
            (piece := path.with_name("piece")).write_text(f"user,time,host\nvictim,{written},a.org")
            yield piece

    monkeypatch.setattr("nearveil.visits.follow.pieces", pieces)
    done = run("watch", "-", "--gallery", path)
    assert (done.exit_code, done.stderr.count("skipped some lines")) == (2, 2)
    assert "--date-order" in done.stderr


def test_no_rate_is_stated_for_learnt_visits_or_a_stale_gallery(path, log, tmp_path):
    own, file = log.filter(USER == "victim"), tmp_path / "log.csv"
    cases = {
        "no test": own.filter(TIME < START),
        "stale": own.with_columns(TIME + timedelta(weeks=20)),
    }
    for words, visits in cases.items():
        visits.head(400).write_csv(file)
        for command in "verify", "identify", "watch":
            told = run(command, file, "--gallery", path).stderr
            assert words in told and "bout " not in told.replace("proof about", "")
            assert ("--trust" in told) == (words == "stale")
            assert command != "watch" or "agent from 'user_agent'" in told


def test_following_survives_a_kill(enrolled, path, log, tmp_path):
    stream, file = taken(log), tmp_path / "access.csv"
    with Gallery(shutil.copy(enrolled, tmp_path / "whole.db")) as whole:
        (expected,) = whole.watch().feed(stream)
    stream.filter(datetime.fromisoformat(expected.time[:19]) > TIME).write_csv(file)
    command = [
        sys.executable,
        "-m",
        "nearveil",
        "watch",
        file,
        "--gallery",
        path,
        "--follow",
        "--json",
    ]
    with subprocess.Popen(command) as first, Gallery(path) as gallery:
        while first.poll() is None and not member(gallery).waiting:
            time.sleep(0.05)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    stream.write_csv(file)
    assert [i["id"] for i in lines(run("watch", file, "--gallery", path, "--json"))] == [
        expected.id
    ]


def test_identify_by_day_by_sitting_and_one_to_one(gallery, log):
    week = log.filter(TIME.is_between(START, START + timedelta(7)))
    own = week.filter(USER == "victim")
    days, sittings = (gallery.identify(own, per=per) for per in ("day", "sitting"))
    assert [r.period for r in days] == [str(day) for day in own["time"].dt.date().unique().sort()]
    assert len(sittings) > len(days) and sum(r.visits for r in sittings) == len(own)
    pauses = own.select(
        ((TIME.diff() >= timedelta(minutes=20)) | (TIME.dt.day().diff() != 0)).sum()
    )
    assert len(sittings) == pauses.item() + 1
    twins = pl.concat([own, own.head(30).with_columns(user=pl.lit("twin"))])
    assert {r.candidates[0].user for r in gallery.identify(twins)} == {"victim"}
    assert len({r.candidates[0].user for r in gallery.identify(twins, one_to_one=True)}) == 2
    assert gallery.identify(own)[0].needed < max(r.needed for r in days if r.needed)
