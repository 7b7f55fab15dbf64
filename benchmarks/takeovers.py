"""Takeovers as a daily job meets them, each rate beside its control.

python benchmarks/takeovers.py SHARED JOB

JOB is five-days, months, long-stay, backfill, attribution, throughput or memory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from nearveil import Gallery, generate_visits, read_visits

USER, TIME, DAY = pl.col("user"), pl.col("time"), pl.col("time").dt.truncate("1d")
STARTS = {
    "proxy": ["2014-01-20", "2014-02-10", "2014-03-17", "2014-01-27", "2014-03-03", "2014-03-31"],
    "boston": ["1995-02-13", "1995-02-27", "1995-04-03"],
}
CASES = ("control", "stranger", "colleague", "mixed", "stranger, same hours", "mixed, same hours")
DAYS, LEAST_VISITS = 5, 20


def real_log(shared, name):
    path = Path(shared) / f"data/browsing/{name}.parquet"
    log = read_visits(path, timezone="UTC", columns=["user", "time", "host"]).table
    return log.filter(pl.len().over("user") >= 200)


def active_days(log, start, count):
    """Each user's first so many busy days from the start, for those who have as many."""
    later = log.filter(start <= TIME).filter(pl.len().over("user", DAY) >= LEAST_VISITS)
    days = defaultdict(list)
    for (user, _), day in later.group_by("user", DAY.alias("day"), maintain_order=True):
        days[user].append(day)
    return {user: own[:count] for user, own in days.items() if len(own) >= count}


def moved(day, onto, same_hours):
    """One person's day on another's account and date, and perhaps starting when theirs does."""
    first, theirs = day["time"][0], onto["time"][0]
    shift = theirs - first if same_hours else theirs.date() - first.date()
    return day.with_columns(user=pl.lit(onto["user"][0]), time=TIME + shift)


def held_back_users(shared, name):
    """Every third user, who played no part in designing the scores."""
    everyone = pl.read_parquet(Path(shared) / f"data/browsing/{name}.parquet")["user"]
    return sorted(everyone.unique())[1::3]


def enrolled(log, start, number, path):
    """Enrol all but a fifth of the users up to a date, and return that fifth, the strangers."""
    strangers = sorted(log["user"].unique())[max(0, number - 2) :: 5]
    earlier = log.filter(start > TIME, ~USER.is_in(strangers))
    path.unlink(missing_ok=True)
    with Gallery(path) as gallery:
        gallery.enroll(read_visits(earlier, timezone="UTC"))
    return strangers, set(earlier.filter(pl.len().over("user") >= 200)["user"])


def five_days(shared, folder):
    """Each day runs `watch` and then `enroll`."""
    for name, starts in STARTS.items():
        log, rows = real_log(shared, name), []
        held_back = held_back_users(shared, name)
        for number, start in enumerate(map(datetime.fromisoformat, starts)):
            strangers, known = enrolled(log, start, number, folder / "start.db")
            days, rng = active_days(log, start, DAYS), np.random.default_rng(number)
            owners, outsiders = [u for u in days if u in known], [u for u in days if u in strangers]
            for case in CASES:
                others = owners if case == "colleague" else outsiders
                pairs = {owner: rng.choice([u for u in others if u != owner]) for owner in owners}
                with Gallery(shutil.copy(folder / "start.db", folder / "case.db")) as gallery:
                    caught, accepted = one_case(gallery, case, days, pairs)
                for owner in owners:
                    rows.append((case, owner in held_back, caught.get(owner), owner in accepted))
        results = pl.DataFrame(rows, ["case", "held back", "day", "accepted"], orient="row")
        is_caught = pl.col("day").is_not_null()
        yield (
            name,
            results.group_by("case", maintain_order=True).agg(
                accounts=pl.len(),
                incident=100 * is_caught.mean(),
                held_back=100 * is_caught.filter("held back").mean(),
                median_day=pl.col("day").median(),
                fifth_accepted=100 * pl.col("accepted").mean(),
            ),
        )


def one_case(gallery, case, days, pairs):
    caught = {}
    for number in range(DAYS):
        parts = []
        for owner, other in pairs.items():
            own = days[owner][number]
            parts += [own] * case.startswith(("control", "mixed"))
            parts += [moved(days[other][number], own, "hours" in case)] * (case != "control")
        today = read_visits(pl.concat(parts), timezone="UTC")
        for incident in gallery.watch().feed(today):
            caught.setdefault(incident.user, number + 1)
        if number < DAYS - 1:
            gallery.enroll(today)
    return caught, {found.user for found in gallery.verify(today) if found.decision == "accept"}


def months(shared, folder):
    """Four months with no intruder. The analyst closes each incident after three days."""
    log, start, rows = real_log(shared, "proxy"), datetime(2014, 1, 20), []
    for job in "analyst", "unattended", "never enrolled":
        enrolled(log, start, 0, folder / "months.db")
        counts, raised = defaultdict(Counter), set()
        with Gallery(folder / "months.db") as gallery:
            later = log.filter(start <= TIME, USER.is_in([m.user for m in gallery.users()]))
            for (day,), visits in later.sort("time").group_by(DAY, maintain_order=True):
                today, watch = read_visits(visits, timezone="UTC"), gallery.watch()
                count = counts[min(3, (day - start).days // 30) + 1]
                for found in gallery.verify(today):
                    if found.decision != "insufficient":
                        is_rejected = found.decision == "reject"
                        count.update(days=1, rejected=is_rejected, stale=found.stale)
                        count.update(fresh=not found.stale, lost=is_rejected and not found.stale)
                new = {incident.id for incident in watch.feed(today)} - raised
                raised |= new
                count.update(incidents=len(new), judged=watch.tally.days)
                if job == "analyst":
                    for old in gallery.incidents():
                        is_due = old.time[:10] <= str((day - timedelta(3)).date())
                        if is_due and old.status in ("open", "lapsed"):
                            gallery.close_incident(old.id, "owner")
                if job != "never enrolled":
                    gallery.enroll(None)
        for month, c in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
            shares = [
                c["incidents"] / c["judged"],
                c["rejected"] / c["days"],
                c["stale"] / c["days"],
            ]
            shares.append(c["lost"] / max(1, c["fresh"]))
            rows.append((job, str(month), c["judged"], *(100 * share for share in shares)))
    names = ["job", "month", "days judged", "incidents", "rejected", "stale", "fresh rejected"]
    yield "proxy", pl.DataFrame(rows, names, orient="row")


def long_stay(shared, folder):
    """A stranger has each account to themselves for 30 days, and nobody closes an incident."""
    log, rows = real_log(shared, "proxy"), []
    for number, start in enumerate(map(datetime.fromisoformat, STARTS["proxy"][:3])):
        strangers, known = enrolled(log, start, number, folder / "stay.db")
        month = log.filter(TIME.is_between(start, start + timedelta(30)))
        busy = sorted(user for user in active_days(month, start, 8) if user in strangers)
        rng = np.random.default_rng(number)
        stream = pl.concat(
            month.filter(rng.choice(busy) == USER).with_columns(user=pl.lit(owner))
            for owner in sorted(known)
        )
        with Gallery(folder / "stay.db") as gallery:
            before, last = {m.user: m.visits for m in gallery.users()}, {}
            for _, visits in stream.sort("time").group_by(DAY, maintain_order=True):
                today = read_visits(visits, timezone="UTC")
                last |= {r.user: r.decision for r in gallery.verify(today) if r.score is not None}
                gallery.enroll(today)
            caught = {incident.user for incident in gallery.incidents()}
            rows += [
                (m.user in caught, m.visits > before[m.user], last[m.user] == "accept")
                for m in gallery.users()
                if m.user in known
            ]
    results = pl.DataFrame(rows, ["incident", "any visit learnt", "last accepted"], orient="row")
    yield "proxy", results.select(pl.all().mean() * 100, accounts=pl.len())


def backfill(shared, folder):
    """Enrol the proxy log from February, and then the owner's earlier visits, or a stranger's."""
    log, start, rows = real_log(shared, "proxy"), datetime(2014, 2, 1), []
    strangers, known = enrolled(log.filter(start <= TIME), datetime.max, 0, folder / "start.db")
    old, rng = log.filter(start > TIME), np.random.default_rng(0)
    others = sorted({*old["user"]} & {*strangers})
    theirs = pl.concat(
        old.filter(rng.choice(others) == USER).with_columns(user=pl.lit(owner))
        for owner in sorted(known)
    )
    for case, visits in ("owner", old.filter(USER.is_in(known))), ("stranger", theirs):
        with Gallery(shutil.copy(folder / "start.db", folder / "case.db")) as gallery:
            before = sum(member.visits for member in gallery.users())
            gallery.enroll(read_visits(visits, timezone="UTC"))
            learnt = sum(member.visits for member in gallery.users()) - before
        rows.append((case, visits["user"].n_unique(), 100 * learnt / len(visits)))
    yield "proxy", pl.DataFrame(rows, ["whose", "accounts", "visits learnt"], orient="row")


def attribution(shared, folder):
    """`identify` on everybody's next few days. The strangers are its control."""
    for name, starts in STARTS.items():
        log, rows, held_back = real_log(shared, name), [], held_back_users(shared, name)
        for number, start in enumerate(map(datetime.fromisoformat, starts)):
            strangers, known = enrolled(log, start, number, folder / "start.db")
            with Gallery(folder / "start.db") as gallery:
                for count in 1, 3, 5, 10:
                    days = active_days(log, start, count)
                    probes = pl.concat([day for own in days.values() for day in own])
                    own = probes.filter(USER.is_in(known))
                    assigned = {r.probe: r for r in gallery.identify(own, one_to_one=True)}
                    for r in gallery.identify(probes.filter(USER.is_in([*known, *strangers]))):
                        firsts = (
                            x.candidates[0].user == r.probe for x in (r, assigned.get(r.probe, r))
                        )
                        who = r.probe in known, r.probe in held_back
                        rows.append((count, *who, r.match == r.probe, bool(r.match), *firsts))
        names = ["days", "known", "held", "right", "named", "first", "assigned"]
        is_user = pl.col("known")
        results = pl.DataFrame(rows, names, orient="row").group_by("days", maintain_order=True)
        yield (
            name,
            results.agg(
                users=is_user.sum(),
                strangers=(~is_user).sum(),
                strangers_named=100 * pl.col("named").filter(~is_user).mean(),
                held_back_right=100 * pl.col("right").filter(is_user, "held").mean(),
                held_back_strangers=100 * pl.col("named").filter(~is_user, "held").mean(),
                **{
                    n: 100 * pl.col(n).filter(is_user).mean()
                    for n in ("right", "first", "assigned")
                },
            ),
        )


def watched(source, piped, gallery):
    """Run `nearveil watch`, and return the resources that it used."""
    command = [sys.executable, "-m", "nearveil", "watch", source, "--gallery", gallery, "--json"]
    with piped.open() as lines:
        child = subprocess.Popen(command, stdin=lines, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage


def memory(shared, folder):
    """The peak memory of `watch`, on a CSV log in which every line has a name never seen."""
    with Gallery(folder / "small.db") as gallery:
        gallery.enroll(read_visits(generate_visits(20, days=14), timezone="UTC"))
    rows, file = [], folder / "unknown.csv"
    for millions in 1, 4, 12:
        with file.open("w") as lines:
            lines.write("user,time,host\n")
            lines.writelines(
                f"unknown-{n},{1_706_000_000 + n // 100},example.org\n"
                for n in range(millions * 1_000_000)
            )
        usages = (watched(source, file, folder / "small.db") for source in (file, "-"))
        rows.append((millions, *(usage.ru_maxrss // 1024 for usage in usages)))
    yield "generated", pl.DataFrame(rows, ["million names", "file MB", "piped MB"], orient="row")


def throughput(shared, folder):
    """A CSV log of 10,000 generated accounts, where a tenth of the lines have names never seen."""
    log = generate_visits(10_000, days=14, visits_a_day=30).select("user", "time", "host")
    is_later = datetime(2024, 1, 9) <= TIME
    with Gallery(folder / "large.db") as gallery:
        gallery.enroll(read_visits(log.filter(~is_later), timezone="UTC"))
    line = pl.int_range(pl.len())
    names = pl.when(line % 10 == 0).then("unknown " + line.cast(str)).otherwise(USER)
    later = log.filter(is_later).sort("time").with_columns(user=names)
    later.write_csv(folder / "later.csv")
    rows = []
    for source in folder / "later.csv", "-":
        path = shutil.copy(folder / "large.db", folder / "copy.db")
        started = time.perf_counter()
        usage = watched(source, folder / "later.csv", path)
        seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        rows.append((Path(source).name, len(later), *(len(later) / s for s in seconds)))
    yield (
        "generated",
        pl.DataFrame(rows, ["source", "lines", "a second", "a CPU second"], orient="row"),
    )


if __name__ == "__main__":
    jobs = {
        "five-days": five_days,
        "months": months,
        "long-stay": long_stay,
        "backfill": backfill,
        "memory": memory,
        "attribution": attribution,
        "throughput": throughput,
    }
    pl.Config(
        tbl_rows=-1, tbl_cols=-1, float_precision=1, tbl_formatting="MARKDOWN", tbl_width_chars=200
    )
    with tempfile.TemporaryDirectory() as name:
        for title, table in jobs[sys.argv[2]](sys.argv[1], Path(name)):
            print(title, table, flush=True)
