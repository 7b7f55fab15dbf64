"""Repeat the behavioural LSH paper, and time Mode Closest Hash beside scikit-learn.

python benchmarks/behavioural_paper.py logs SHARED/data/browsing
python benchmarks/behavioural_paper.py noise [SPARSITY ...]
python benchmarks/behavioural_paper.py speed [SPARSITY ...]
python benchmarks/behavioural_paper.py generator
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
from harness import RESULTS, save
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.neighbors import NearestNeighbors
from sklearn.random_projection import GaussianRandomProjection

from nearveil.identity.audit import audit
from nearveil.identity.evaluation import METHODS, evaluate, evaluate_profiles
from nearveil.identity.paper import ModeClosestHash, NearestNeighbour, random_profiles, true_noise
from nearveil.identity.synthetic import generate_visits
from nearveil.reports import audit as audit_report
from nearveil.reports import evaluation as evaluation_report
from nearveil.visits import read_visits
from nearveil.visits.profiles import build_profiles

NAME = "behavioural_paper"
COLOURS = "#d55e00", "#009e73", "#e69f00", "#cc79a7"
# The paper's random, comScore and NRL data: dimensions and noise for each sparsity.
PAPER_DATA = {"0.3": (15_625, 0.15), "0.803": (4_368, 0.151), "0.934": (4_368, 0.053)}
NOISES = (0.3, 0.4, 0.44, 0.46, 0.48, 0.5)
USERS, PROBES = 10_000, 1_000


def timed(job, *arguments, **options):
    start = time.perf_counter()
    return job(*arguments, **options), time.perf_counter() - start


def kept():
    path = RESULTS / f"{NAME}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    return {key: value for key, value in results.items() if key not in ("date", "machine")}


def keep(part, case, result):
    """Add one case to the saved results, so that parts can be run apart."""
    results = kept()
    results.setdefault(part, {})[case] = result
    save(NAME, results)
    print(part, case, json.dumps(result), flush=True)


def logs(folder):
    for name in "proxy", "boston":
        visits = read_visits(Path(folder, f"{name}.parquet"), timezone="UTC")
        found, seconds = timed(evaluate, visits)
        results = {"users": len(found.split.users), "profiles": found.profile_measures}
        results |= {"seconds": seconds, "results": evaluation_report.records(found)}
        keep("evaluate", name, results | what_decides(found.split))
        found, seconds = timed(audit, visits)
        keep("audit", name, {"seconds": seconds, "results": audit_report.records(found)})


def what_decides(split):
    """For all later visits: whom the nearest neighbour names, and whether MCH agrees."""
    earlier, later = (build_profiles(part).vectors for part in (split.earlier, split.later))
    exact = NearestNeighbour().fit(earlier).predict(later)
    hashed = ModeClosestHash(random_state=0).fit(earlier).predict(later)
    smallest = np.argsort(earlier.sum(axis=1))[: len(split.users) // 10]
    return {
        "mch_agrees_with_nearest": np.mean(exact == hashed),
        "nearest_is_in_smallest_tenth": np.mean(np.isin(exact, smallest)),
    }


def noise(*sparsities):
    for sparsity in sparsities or PAPER_DATA:
        (dimensions, papers), points = PAPER_DATA[sparsity], []
        for flips in papers, *NOISES:
            data = random_profiles(
                100, dimensions, sparsity=float(sparsity), noise=flips, random_state=0
            )
            found = evaluate_profiles(*data).items()
            point = {method: [m.top1.value, 1 - m.eer.value] for method, m in found}
            points.append({"noise": flips, "true_noise": true_noise(*data), **point})
        keep("noise", sparsity, points)
    plot_noise(kept()["noise"])


def plot_noise(sweeps):
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    panels = figure.subplots(2, len(sweeps), sharex="col", sharey=True, squeeze=False)
    for column, (sparsity, points) in zip(panels.T, sorted(sweeps.items()), strict=True):
        for task, axes in enumerate(column):
            for method, colour in zip(list(METHODS)[1:], COLOURS, strict=True):
                curve = 100 * np.array([(p["true_noise"], p[method][task]) for p in points])
                axes.plot(*curve.T, "o-", color=colour, markersize=3, label=METHODS[method])
        column[0].set_title(f"{float(sparsity):.1%} sparsity, {PAPER_DATA[sparsity][0]:,} bits")
        column[1].set_xlabel("True noise, %")
    panels[0, 0].set_ylabel("Identification, %")
    panels[1, 0].set_ylabel("Authentication, %")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(Path(__file__).with_name(f"{NAME}.png"), dpi=100)


def with_scikit_learn(users, probes):
    """The same algorithm in float32. Returns the answers, and the seconds to fit and to predict."""
    rng, answers, seconds = np.random.default_rng(0), [], np.zeros(2)
    for number in range(10):
        start = time.perf_counter()
        projection = GaussianRandomProjection(4_000, random_state=number).fit(users)
        projection.components_ *= np.sqrt(4_000)
        offsets = rng.random(4_000, np.float32)
        index = NearestNeighbors(n_neighbors=1, algorithm="brute", n_jobs=-1)
        index.fit(np.floor(projection.transform(users) + offsets))
        fitted = time.perf_counter()
        answers.append(index.kneighbors(np.floor(projection.transform(probes) + offsets))[1][:, 0])
        seconds += fitted - start, time.perf_counter() - fitted
    return stats.mode(answers).mode, *seconds


def with_nearveil(users, probes):
    matcher, fit_seconds = timed(ModeClosestHash(random_state=0).fit, users)
    answers, predict_seconds = timed(matcher.predict, probes)
    return answers, fit_seconds, predict_seconds


def speed(*sparsities):
    with_nearveil(np.eye(3), np.eye(3))  # Loads the kernels.
    for sparsity in sparsities or ("0.803", "0.934"):
        dimensions, flips = PAPER_DATA[sparsity]
        users, probes = random_profiles(
            USERS, dimensions, sparsity=float(sparsity), noise=flips, random_state=0
        )
        dense = users.astype(np.float32), probes[:PROBES].astype(np.float32)
        contenders = {
            "nearveil": (with_nearveil, dense),
            "scikit-learn, dense": (with_scikit_learn, dense),
        }
        if float(sparsity) > 0.9:  # Below this, SciPy's sparse product is far behind BLAS.
            contenders["scikit-learn, sparse"] = with_scikit_learn, map(sparse.csr_array, dense)
        results = {}
        for name, (contender, data) in contenders.items():
            answers, fit, predict = contender(*data)
            top1 = np.mean(answers == np.arange(PROBES))
            results[name] = {"fit_s": fit, "predict_s": predict, "top1": top1}
        keep("speed", sparsity, results)


def generator():
    visits, seconds = timed(generate_visits, 100_000, 10, visits_a_day=20)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    keep("generator", "100000", {"visits": len(visits), "seconds": seconds, "peak_bytes": peak})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (logs, noise, speed, generator)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
