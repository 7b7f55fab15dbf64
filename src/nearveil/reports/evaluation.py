"""The result of `evaluate` as sentences, tables, records and an HTML page."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nearveil.identity.bags import Per
from nearveil.identity.evaluation import METHODS, Evaluation, Measures, Result
from nearveil.identity.metrics import lead_by_luck
from nearveil.reports import charts, study
from nearveil.reports.page import HtmlPage
from nearveil.reports.study import amount, counted, percent, with_interval
from nearveil.reports.tables import ResultTable

_USERS_LISTED = 10
_SIGNIFICANT = 0.05
_COLOURS = {method: number for number, method in enumerate(METHODS)}
_HOW = {
    "templates": "The default method, which nearveil enroll uses. It learns which hosts and hours "
    "set each user apart from the others.",
    "nearest": "Picks the user whose profile is closest to the test's.",
    "bins-vote": "Each round votes for the user who shares the most hashes with the test.",
    "bins-distance": "Each round votes for the closest profile that shares a hash with the test's.",
    "mch": "Each round votes for the user whose hashes are closest to the test's.",
}
_ERROR_TERMS = [
    ("False accept", "A claim to be somebody else is accepted."),
    ("False reject", "A user's true claim is rejected."),
    (
        "Equal error rate",
        "The rate of both errors, over all claims, at the threshold where they are equally "
        "common. Lower is better, and a coin toss gets 50%.",
    ),
    (
        "Threshold",
        "The lowest score that is accepted. Each method has its own scale, and inf accepts "
        "nothing. Thresholds are chosen on these same tests.",
    ),
]


def title(evaluation: Evaluation) -> str:
    return study.title("How well browsing identifies users", evaluation.split)


def finding(evaluation: Evaluation) -> list[str]:
    """Return the paragraphs that sum up the result: the best method, its rates and its lead."""
    best, *others = _ranked(evaluation, _headline(evaluation))
    users, name = len(evaluation.split.users), METHODS[best.method]
    rates = (
        f"{study.given(best.per)}, the {name} method picks that user out of {users:,} at the first "
        f"guess {percent(best.measures.top1.value)}% of the time, as a mean over users. A blind "
        f"guess gets {percent(1 / users)}%. When the method checks a claimed identity, it is wrong "
        f"{percent(best.measures.eer.value)}% of the time (the equal error rate)."
    )
    verdict = [_verdict(evaluation, best, others)] if others else []
    return [*study.sample_warning(evaluation.split), rates, *verdict]


def facts(evaluation: Evaluation) -> list[tuple[str, str]]:
    return study.split_facts(evaluation.split)


def summary(evaluation: Evaluation) -> list[ResultTable]:
    return [*_identification(evaluation), *_authentication(evaluation)]


def terms(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return the meaning of each term that `summary` uses."""
    return [
        *study.test_terms(evaluation.probes),
        study.TOP_K,
        study.INTERVAL,
        *_ERROR_TERMS,
        *_method_terms(evaluation),
    ]


def describe_profiles(measures: dict[str, float]) -> str:
    """Return the paper's measures of a set of profiles, each with its meaning."""
    sparsity, noise, true = (percent(measures[n]) for n in ("sparsity", "noise", "true_noise"))
    return (
        f"Each has {measures['dimensions']:,} bits. In training, {sparsity}% of the bits are 0 "
        f"(sparsity). In testing, {noise}% have changed (noise), which is {true} changes for "
        "every 100 bits that were 1 (true noise)."
    )


def profiles_table(results: dict[str, Measures]) -> ResultTable:
    """Return the table of `generate profiles --evaluate`."""
    rows = [
        (METHODS[method], percent(found.top1.value), percent(1 - found.eer.value))
        for method, found in results.items()
    ]
    return ResultTable("Accuracy, %", ("Method", "Identification", "Authentication"), rows)


def records(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return a flat record for each method and kind of probe. Rates run from 0 to 1."""
    return [_record(evaluation, result) for result in evaluation.results]


def user_records(evaluation: Evaluation) -> list[dict[str, Any]]:
    return [
        {"method": result.method, "per": str(result.per)} | user
        for result in evaluation.results
        for user in _users(evaluation, result)
    ]


def as_dict(evaluation: Evaluation) -> dict[str, Any]:
    """Return what `--json` prints: the split, and the records with their ROC curves."""
    curves = (result.measures.curve for result in evaluation.results)
    rocs = ({"roc": {"far": c.far.tolist(), "frr": c.frr.tolist()}} for c in curves)
    return study.split_fields(evaluation.split) | {
        "profiles": evaluation.profile_measures or None,
        "results": [record | roc for record, roc in zip(records(evaluation), rocs, strict=True)],
    }


def write_page(evaluation: Evaluation, path: Path) -> None:
    page = HtmlPage(title(evaluation), finding(evaluation))
    page.facts(facts(evaluation))
    page.section(
        "Whose browsing is this?",
        "Each method learns from the users' earlier visits. It is then tested on later visits "
        "with the name removed, and ranks all the users by how well they match.",
    )
    page.terms([*study.test_terms(evaluation.probes), study.TOP_K, study.INTERVAL])
    page.charts((_top1_bars(evaluation, per) for per in evaluation.probes), small=True)
    for table in _identification(evaluation):
        page.table(table)
    page.section(
        "Is this user who they claim to be?",
        "Each test claims to be each user in turn. A method accepts the claim if the score "
        "reaches a threshold. A curve shows what every threshold would do: the nearer it comes to "
        "the top left, the better. Its dot marks the equal error rate.",
    )
    page.terms(_ERROR_TERMS)
    page.charts((_curves(evaluation, per) for per in evaluation.probes), small=True)
    for table in _authentication(evaluation):
        page.table(table)
    page.section("The hardest users", "A mean hides the users for whom a method seldom works.")
    page.table(_hardest(evaluation))
    page.section("The methods")
    page.terms(_method_terms(evaluation))
    page.save(path)


def _headline(evaluation: Evaluation) -> Per:
    return "day" if "day" in evaluation.probes else next(iter(evaluation.probes))


def _of(evaluation: Evaluation, per: Per) -> list[Result]:
    return [result for result in evaluation.results if result.per == per]


def _ranked(evaluation: Evaluation, per: Per) -> list[Result]:
    return sorted(_of(evaluation, per), key=lambda result: -result.measures.top1.value)


def _verdict(evaluation: Evaluation, best: Result, others: list[Result]) -> str:
    """Return sentences on which method is best, and on whether luck could explain its lead."""
    name, second = METHODS[best.method], METHODS[others[0].method]
    lead = best.measures.top1.value - others[0].measures.top1.value
    if math.isclose(lead, 0, abs_tol=1e-9):
        return f"No method is best: {name} and {second} identify users equally often."
    luck = max(lead_by_luck(best.measures.user_top1, o.measures.user_top1) for o in others)
    ahead = f"{percent(lead)} points ahead of {second}"
    if luck >= _SIGNIFICANT:
        return (
            f"{name} scores highest, {ahead}, but its lead is within the noise. With "
            f"{counted(len(best.measures.user_top1), 'user')} tested, luck alone could explain it."
        )
    odds = max(times for times in (20, 100, 1_000) if luck < 1 / times)
    upsets = (
        f" With {amount(per).lower()}, {METHODS[first.method]} scores at least as high."
        for per in evaluation.probes
        if (first := _ranked(evaluation, per)[0]).method != best.method
    )
    return (
        f"{name} is the best method, {ahead}. Its lead is beyond the noise: luck alone would give "
        f"one so large less than once in {odds:,} times.{''.join(upsets)}"
    )


def _method_terms(evaluation: Evaluation) -> list[tuple[str, str]]:
    found = []
    for result in _of(evaluation, _headline(evaluation)):
        how = _HOW[result.method]
        if result.parameters:
            k, w, rounds = result.parameters
            how += (
                f" It runs {counted(rounds, 'round')} (L), with {k:,} hashes in each (k) and "
                f"buckets {w:.3g} wide (w)."
            )
        found.append((METHODS[result.method], how))
    if evaluation.profile_measures:
        profiles = (
            "All methods but Templates are baselines from Gore's 2014 paper. They compare "
            "profiles, which have a bit for each weekday, hour and genre of site. "
        )
        found.append(("Profiles", profiles + describe_profiles(evaluation.profile_measures)))
    if any(result.parameters for result in evaluation.results):
        found.append(("Hash", "The bucket in which a profile falls along a random direction."))
    return found


def _table(evaluation: Evaluation, title: str, cell: Callable[[Measures], str]) -> ResultTable:
    """Return a table with a row for each method and a column for each kind of probe."""
    rows: dict[str, list[str]] = {}
    for result in evaluation.results:
        rows.setdefault(result.method, [METHODS[result.method]]).append(cell(result.measures))
    return ResultTable(title, ("Method", *map(amount, evaluation.probes)), list(rows.values()))


def _identification(evaluation: Evaluation) -> list[ResultTable]:
    return [
        _table(evaluation, "Top-1 %, mean over users", lambda m: with_interval(m.top1)),
        _table(evaluation, "Top-5 %, mean over users", lambda m: with_interval(m.top5)),
    ]


def _authentication(evaluation: Evaluation) -> list[ResultTable]:
    limit = f"at most {100 * evaluation.far:g}% false accepts"
    return [
        _table(evaluation, "Equal error rate %", lambda m: with_interval(m.eer)),
        _table(evaluation, f"False rejects %, with {limit}", lambda m: with_interval(m.frr)),
        _table(
            evaluation,
            f"Threshold for the equal error rate (and for {limit})",
            lambda m: f"{m.eer_threshold:.5g} ({m.far_threshold:.5g})",
        ),
    ]


def _users(evaluation: Evaluation, result: Result) -> list[dict[str, Any]]:
    probes = evaluation.probes[result.per]
    return study.user_fields(evaluation.split, probes, result.measures.user_top1)


def _hardest(evaluation: Evaluation) -> ResultTable:
    best = _ranked(evaluation, _headline(evaluation))[0]
    users = sorted(_users(evaluation, best), key=lambda user: (user["top1"], -user["probes"]))
    rows = [(u["user"], f"{u['probes']:,}", percent(u["top1"])) for u in users[:_USERS_LISTED]]
    title = f"{METHODS[best.method]}, given {amount(best.per).lower()}"
    return ResultTable(title, ("User", "Tests", "Top-1 %"), rows)


def _record(evaluation: Evaluation, result: Result) -> dict[str, Any]:
    found, probes = result.measures, evaluation.probes[result.per]
    thresholds = {"eer_threshold": found.eer_threshold, "far_threshold": found.far_threshold}
    return {
        "method": result.method,
        "per": str(result.per),
        **dict(zip(("k", "w", "L"), result.parameters or [None] * 3, strict=True)),
        "probes": len(probes),
        "users": len(probes.counts),
        **study.estimate_fields(top1=found.top1, top5=found.top5),
        "top1_over_probes": found.top1_over_probes,
        **study.estimate_fields(eer=found.eer, far=found.far, frr=found.frr),
        "accuracy": 1 - found.eer.value,
        # A threshold that accepts nothing is infinite, which JSON cannot hold.
        **{name: value if math.isfinite(value) else None for name, value in thresholds.items()},
        "sampled_from": evaluation.split.sampled_from,
    }


def _top1_bars(evaluation: Evaluation, per: Per) -> str:
    points = []
    for result in _of(evaluation, per):
        rate, low, high = result.measures.top1
        name, colour = METHODS[result.method], _COLOURS[result.method]
        points.append(charts.Point(name, rate, f"{percent(rate)}%", (low, high), colour))
    chance = 1 / len(evaluation.split.users)
    points.append(charts.Point("A blind guess", chance, f"{percent(chance)}%", colour=None))
    return charts.bars(f"Top-1, given {amount(per).lower()}", points, full=1)


def _curves(evaluation: Evaluation, per: Per) -> str:
    series = []
    for result in _of(evaluation, per):
        curve, equal = result.measures.curve, result.measures.eer.value
        points = list(zip(curve.far, 1 - curve.frr, strict=True))
        name, colour = METHODS[result.method], _COLOURS[result.method]
        series.append(charts.Line(name, points, colour, dots=[(equal, 1 - equal)]))
    return charts.lines(
        f"Given {amount(per).lower()}",
        [*series, charts.Line("A coin toss", [(0, 0), (1, 1)], dashed=True)],
        charts.PERCENTS,
        x_title="False claims accepted",
        y_title="True claims accepted",
    )
