"""Compare how well each method identifies and authenticates the users of one log."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from nearveil.core.checks import check_choice, positive_number
from nearveil.core.work import Progress, silent
from nearveil.errors import InputError
from nearveil.identity import metrics
from nearveil.identity.bags import EARLIER_SHARE, Per
from nearveil.identity.metrics import ErrorCurve, Estimate, Floats
from nearveil.identity.models import SparseRows, presence
from nearveil.identity.paper import (
    Bins,
    Matcher,
    ModeClosestHash,
    NearestNeighbour,
)
from nearveil.identity.paper.parameters import Parameters
from nearveil.identity.paper.random_data import profile_measures
from nearveil.identity.protocol import Cut, Probes, Split, probe_sets, split_visits
from nearveil.identity.templates.contrast import Templates
from nearveil.visits.genres import Genres
from nearveil.visits.profiles import HOURS_A_WEEK, cell_numbers

METHODS = {
    "templates": "Templates",
    "nearest": "Nearest neighbour",
    "bins-vote": "Bins by vote",
    "bins-distance": "Bins by distance",
    "mch": "Mode Closest Hash",
}
PROBES: tuple[Per, ...] = ("all", "day", 50)
MOST_USERS = 10_000
MOST_PAIRS = 5_000_000
"""The limit on probes times users, for each kind of probe. Beyond it, probes are sampled."""

_MATCHERS: dict[str, Callable[..., Matcher]] = {
    "nearest": lambda **_hashing: NearestNeighbour(),
    "bins-vote": partial(Bins, by="vote"),
    "bins-distance": partial(Bins, by="distance"),
    "mch": ModeClosestHash,
}


@dataclass(frozen=True, eq=False)
class Measures:
    """The rates of one method on one kind of probe."""

    top1: Estimate
    top5: Estimate
    """This rate and `top1` are means over users."""
    top1_over_probes: float
    user_top1: Floats
    """The top-1 rate of each user who has a probe, in sorted order."""
    eer: Estimate
    """The equal error rate, at which false accepts and false rejects are equally common."""
    eer_threshold: float
    far: Estimate
    frr: Estimate
    far_threshold: float
    """The threshold at which the false-accept rate `far` and false-reject rate `frr` hold."""
    curve: ErrorCurve


@dataclass(frozen=True, eq=False)
class Result:
    method: str
    per: Per
    parameters: Parameters | None
    measures: Measures


@dataclass(frozen=True, eq=False)
class Evaluation:
    split: Split
    probes: dict[Per, Probes]
    """The probes of each kind. A kind of which the log has none is left out."""
    far: float
    """The highest false-accept rate that was allowed."""
    profile_measures: dict[str, float]
    """The paper's sparsity, noise and true noise, if one of its methods ran."""
    results: list[Result]


def measure(
    scores: Floats, truth: Any, claims: Floats | None = None, *, far: float = 0.01, seed: int = 0
) -> Measures:
    """Return every rate of one method, from its scores shaped (probes, users).

    `truth` holds the column of each probe's owner. Give `claims` if the method has other scores for
    authentication. False rejects are measured at a false-accept rate of at most `far`.
    """
    claims = scores if claims is None else claims
    first, five = (metrics.top_k_credit(scores, truth, k) for k in (1, 5))
    curve = metrics.error_curve(*metrics.genuine_and_impostor(claims, truth))
    point = curve.at_far(far)
    equal, accepts, rejects = metrics.resampled_errors(claims, truth, curve, point, seed=seed)
    return Measures(
        top1=metrics.mean_over_users(first, truth, seed=seed),
        top5=metrics.mean_over_users(five, truth, seed=seed),
        top1_over_probes=float(first.mean()),
        user_top1=metrics.user_means(first, truth),
        eer=Estimate.of(curve.equal_error_rate, equal),
        eer_threshold=curve.at_equal_error().threshold,
        far=Estimate.of(point.far, accepts),
        frr=Estimate.of(point.frr, rejects),
        far_threshold=point.threshold,
        curve=curve.thinned(),
    )


def evaluate(
    visits: Any,
    *,
    methods: Sequence[str] = tuple(METHODS),
    probes: Sequence[Per] = PROBES,
    cut: Cut = "user",
    share: float = EARLIER_SHARE,
    far: float = 0.01,
    genres: Genres | None = None,
    hashing: Mapping[str, Any] | None = None,
    users: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Evaluation:
    """Train each method on the earlier visits, and score the later ones against every user.

    `cut`, `share`, `users` and `seed` go to `split_visits`. Each of `probes` is a `per` of
    `make_probes`. `hashing` holds options for `Bins` and `ModeClosestHash`.
    """
    for method in methods:
        check_choice("method", method, tuple(METHODS))
    positive_number("far", far, below=1)
    split = split_visits(visits, cut, share=share, users=users, seed=seed)
    if (count := len(split.users)) > MOST_USERS:
        raise InputError(
            f"the log has {count:,} users and evaluation takes at most {MOST_USERS:,}; "
            "take a sample, as with --users 1000 or users=1000"
        )
    width = 0
    if set(methods) - {"templates"}:
        progress("Finding each site's genre", 0, 1)
        genres = genres or Genres()
        split = split.with_column("cell", partial(cell_numbers, genres=genres))
        width = HOURS_A_WEEK * len(genres.names)
        progress("Finding each site's genre", 1, 1)
    scored = probe_sets(split, probes, MOST_PAIRS // len(split.users), seed)
    (joined, places), results = Probes.joined(scored.values()), []
    for method in dict.fromkeys(methods):
        progress(METHODS[method], 0, 1)
        options = {"random_state": seed, **(hashing or {})}
        ranks, claims, parameters = _score(method, split, joined.table, width, options)
        for (per, some), place in zip(scored.items(), places, strict=True):
            measures = measure(ranks[place], some.truth, claims[place], far=far, seed=seed)
            results.append(Result(method, per, parameters, measures))
        progress(METHODS[method], 1, 1)
    return Evaluation(split, scored, far, _profile_measures(split, width) if width else {}, results)


def evaluate_profiles(
    training: Any, testing: Any, seed: int = 0, progress: Progress = silent
) -> dict[str, Measures]:
    """Run the paper's methods on profiles, as in its section 4.4. Row i of both is user i."""
    if not 2 <= (users := training.shape[0]) <= math.isqrt(MOST_PAIRS) or testing.shape[0] != users:
        raise InputError(
            f"there are {users:,} users and {testing.shape[0]:,} testing profiles; to evaluate "
            f"them, give 2 to {math.isqrt(MOST_PAIRS):,} users and one testing profile for each"
        )
    found = {}
    for method, make in _MATCHERS.items():
        progress(METHODS[method], 0, 1)
        matcher = make(random_state=seed).fit(training)
        ranks, claims = matcher.decision_function(testing), matcher.claim_scores(testing)
        found[method] = measure(ranks, np.arange(users), claims, seed=seed)
        progress(METHODS[method], 1, 1)
    return found


def _score(
    method: str, split: Split, probes: pl.DataFrame, width: int, options: Mapping[str, Any]
) -> tuple[Floats, Floats, Parameters | None]:
    """Train a method. Return its scores for ranking, its scores for claims, and any k, w and L."""
    if method == "templates":
        templates = Templates().fit(split.earlier.select("user", "time", "host"))
        scores = np.asarray(templates.decision_function(probes), np.float64)
        return scores, scores, None
    matcher = _MATCHERS[method](**options).fit(_user_bits(split.earlier, width))
    parameters = matcher.family_.parameters if hasattr(matcher, "family_") else None
    bits = _bits(probes, width)
    return matcher.decision_function(bits), matcher.claim_scores(bits), parameters


def _bits(visits: pl.DataFrame, width: int) -> SparseRows:
    """Return the paper's binary profile of each bag."""
    bags = visits["bag"].to_numpy()
    return presence(bags, visits["cell"].to_numpy(), (bags.max() + 1, width))


def _user_bits(visits: pl.DataFrame, width: int) -> SparseRows:
    return _bits(visits.select("cell", bag=pl.col("user").rle_id()), width)


def _profile_measures(split: Split, width: int) -> dict[str, float]:
    returning = split.earlier.filter(pl.col("user").is_in(split.later["user"].unique().implode()))
    return profile_measures(_user_bits(returning, width), _user_bits(split.later, width))
