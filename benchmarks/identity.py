"""The `templates` method beside logistic regression, its stated rates on later data, and its scale.

python benchmarks/identity.py SHARED accuracy|rates|small|scale
"""

import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path

import harness
import numpy as np
import polars as pl

from nearveil import Gallery, read_visits
from nearveil.identity import metrics
from nearveil.identity.protocol import split_visits
from nearveil.identity.synthetic import generate_visits
from nearveil.identity.templates.contrast import Templates

LOGS = "proxy", "boston"
USER = pl.col("user")


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def measures(scores, truth):
    """Top-1 and equal error rate, each followed by its bootstrap replicates over users."""
    means = metrics.user_means(metrics.top_k_credit(scores, truth), truth)
    curve = metrics.error_curve(*metrics.genuine_and_impostor(scores, truth))
    errors = metrics.resampled_errors(scores, truth, curve, curve.at_equal_error())[0]
    top1 = [means.mean(), *metrics.resampled_means(means)]
    return 100 * np.array([top1, [curve.equal_error_rate, *errors]])


def summary(values):
    return {
        name: [row[0], *np.quantile(row[1:], [0.025, 0.975])]
        for name, row in zip(("top1", "eer"), values, strict=True)
    }


def accuracy(shared, folder):
    """By the study's own split, probes and logistic regression."""
    sys.path.insert(0, str(shared / "studies"))
    import identity_baselines as study

    def table(visits, label):
        columns = {label: visits[label].tolist(), "host": visits.host.tolist()}
        return pl.DataFrame(columns | {"time": visits.timestamp.to_numpy()})

    results, cells = {}, {"templates": [], "logistic": []}
    for name in LOGS:
        log = study.load([shared / f"data/browsing/{name}.parquet"])
        earlier, tasks = log[log.train], study.tasks(log)
        logistic, logistic_seconds = timed(study.METHODS["logistic regression"], earlier)
        templates = Templates().fit(visits := table(earlier, "user"))
        with Gallery(folder / f"{name}.db") as gallery:
            seconds = timed(gallery.enroll, visits)[1]
        results[name] = {"logistic_fit_s": logistic_seconds, "enrol_s": seconds}
        for task, title in ("A", "all"), ("B", "day"), ("C", "50"):
            scores = {
                "templates": templates.decision_function(table(tasks[task], "bag")),
                "logistic": logistic(tasks[task]),
            }
            found = {m: measures(s, study.labels(tasks[task])) for m, s in scores.items()}
            results[name][title] = {method: summary(values) for method, values in found.items()}
            for method in cells if task != "A" else ():
                cells[method].append(found[method])
    ours, theirs = (np.mean(values, axis=0) for values in cells.values())
    means = {"templates": ours, "logistic": theirs, "difference": ours - theirs}
    return results | {"mean": {name: summary(values) for name, values in means.items()}}


def shares(decisions):
    judged = decisions.total() - decisions["insufficient"]
    return {name: decisions[name] / judged for name in ("accept", "reject")}


def decided(results):
    return shares(Counter(result.decision for result in results))


def claims(visits, victims, rng):
    """Every user's visits under the name of another, no two under one name."""
    impostors = visits["user"].unique().sort().to_list()
    pairs = zip(impostors, rng.permutation(victims).tolist(), strict=False)
    names = {impostor: victim for impostor, victim in pairs if impostor != victim}
    return visits.filter(USER.is_in(list(names))).with_columns(USER.replace(names))


def few(split, count, folder, **options):
    """Galleries too small for a background. Everybody else claims the first user of each."""
    tally, rng = defaultdict(Counter), np.random.default_rng(0)
    later = read_visits(split.later)
    for first in split.users[:: max(1, len(split.users) // 25)]:
        rest = rng.permutation([user for user in split.users if user != first]).tolist()
        members, strangers = [first, *rest[: count - 1]], rest[count - 1 :][:12]
        with Gallery(folder / "few.db") as gallery:
            gallery.enroll(split.earlier.filter(USER.is_in(members)), **options)
            tries = {"owners": [first], "strangers": strangers}
            for who, users in tries.items():
                # Moved apart by whole weeks, many people's days can claim one user in one call.
                weeks = pl.duration(weeks=100 * USER.rank("dense"))
                table = later.table.filter(USER.is_in(users))
                moved = table.with_columns(pl.col("time") + weeks, user=pl.lit(first))
                if table.is_empty():
                    continue
                for per, far in ("day", 0.001), ("day", 0.01), ("day", 0.1), (50, 0.01):
                    results = gallery.verify(replace(later, table=moved), per=per, far=far)
                    tally[f"{per} {far} {who}"].update(result.decision for result in results)
                for result in gallery.identify(replace(later, table=table)):
                    is_named = result.match == first if who == "owners" else result.match
                    tally[f"matched {who}"]["accept" if is_named else "reject"] += 1
        (folder / "few.db").unlink()
    return {name: shares(decisions) for name, decisions in tally.items()}


def small(shared, folder):
    results = {}
    for name in LOGS:
        split = real_split(shared, name)
        results[name] = {count: few(split, count, folder) for count in (1, 2, 5)}
        results[name]["nearest"] = few(split, 1, folder, method="nearest")
    return results


def real_split(shared, name):
    path = shared / f"data/browsing/{name}.parquet"
    return split_visits(read_visits(path, columns=["user", "time", "host"]))


def rates(shared, folder):
    """Two thirds of the users are enrolled on their earlier visits; the rest are strangers."""
    results, rng = {}, np.random.default_rng(0)
    for name in LOGS:
        split = real_split(shared, name)
        strangers, users = split.users[::3], sorted(set(split.users) - set(split.users[::3]))
        own, others = (split.later.filter(USER.is_in(some)) for some in (users, strangers))
        found = results[name] = {}
        with Gallery(folder / f"{name}.db") as gallery:
            gallery.enroll(split.earlier.filter(USER.is_in(users)))
            for per in "day", 50:
                for far in 0.001, 0.01, 0.1:

                    def impostors(visits, per=per, far=far, users=users):
                        tries = (claims(visits, users, rng) for _ in range(12))
                        return decided(
                            [r for t in tries for r in gallery.verify(t, per=per, far=far)]
                        )

                    found[f"{per} {far}"] = {
                        "owners": decided(gallery.verify(own, per=per, far=far)),
                        "enrolled": impostors(own),
                        "strangers": impostors(others),
                    }
            found["matched"] = {
                "owners": np.mean([r.match == r.probe for r in gallery.identify(own)]),
                "strangers": np.mean([r.match is not None for r in gallery.identify(others)]),
            }
    return results


def enrol(log, path):
    with Gallery(path) as gallery:
        return {"enrol_s": timed(gallery.enroll, log)[1], "enrol_peak_bytes": harness.peak_memory()}


def judge(log, path):
    days = read_visits(log)
    probes = [read_visits(day) for day in pl.read_parquet(log).partition_by("user")[:200]]
    with Gallery(path) as gallery:
        found = {"open_s": timed(gallery.identify, probes[0])[1]}
        for job in gallery.identify, gallery.verify:
            found[f"{job.__name__}_ms"] = 1e3 * np.median([timed(job, p)[1] for p in probes])
            answers, seconds = timed(job, days)
            found[f"{job.__name__}_batched_ms"] = 1e3 * seconds / len(answers)
    return found | {"judge_peak_bytes": harness.peak_memory(), "file_bytes": path.stat().st_size}


def scale(shared, folder):
    """Generated users with about 200 visits each; a probe is one later day of 20 visits or more."""
    results, is_later = {}, pl.col("time") >= datetime(2024, 1, 10)
    for users in 1000, 10_000, 100_000:
        log = generate_visits(users, days=10, visits_a_day=22)
        log.filter(~is_later).write_parquet(folder / "earlier.parquet")
        log = log.filter(is_later).filter(pl.len().over("user") >= 20).head(30_000)
        log.write_parquet(folder / "later.parquet")
        results[users] = {}
        for job, name in (enrol, "earlier"), (judge, "later"):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                done = fresh.submit(job, folder / f"{name}.parquet", folder / f"{users}.db")
                results[users] |= done.result()
        print(results[users], flush=True)
    return results


if __name__ == "__main__":
    with harness.scratch_folder() as scratch:
        part = {"accuracy": accuracy, "rates": rates, "small": small, "scale": scale}[sys.argv[2]]
        harness.save(f"identity_{sys.argv[2]}", part(Path(sys.argv[1]), scratch))
