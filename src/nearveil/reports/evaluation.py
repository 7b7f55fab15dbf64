"""An evaluation as tables, records and a page."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearveil.identity.bags import Per
from nearveil.identity.evaluation import METHODS, Evaluation, Measures, Result
from nearveil.identity.protocol import probe_name
from nearveil.reports import tables
from nearveil.reports.page import COLOURS, HtmlPage
from nearveil.reports.tables import ResultTable, percent, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_USERS_LISTED = 10
_COLOURS = dict(zip(METHODS, COLOURS, strict=True))


def facts(evaluation: Evaluation) -> list[tuple[str, str]]:
    found = tables.split_facts(evaluation.split, evaluation.probes)
    if measures := evaluation.profile_measures:
        found.append(("Profiles", describe_profiles(measures)))
    ran = dict.fromkeys(result.method for result in evaluation.results)
    if "templates" in ran:
        found.append(("Default", f"{METHODS['templates']}, which `enroll` uses"))
    if baselines := [METHODS[method] for method in ran if method != "templates"]:
        found.append(("Baselines", f"from the paper: {', '.join(baselines)}"))
    return [*found, ("Chance", f"{percent(1 / len(evaluation.split.users))}% top-1")]


def describe_profiles(measures: dict[str, float]) -> str:
    rates = (f"{name} {percent(measures[name])}%" for name in ("sparsity", "noise", "true_noise"))
    return f"{measures['dimensions']:,} bits; {', '.join(rates).replace('_', ' ')}"


def profiles_table(results: dict[str, Measures]) -> ResultTable:
    rows = [
        (METHODS[method], percent(found.top1.value), percent(1 - found.eer.value))
        for method, found in results.items()
    ]
    return ResultTable("Accuracy, %", ("Method", "Identification", "Authentication"), rows)


def summary(evaluation: Evaluation) -> list[ResultTable]:
    kinds = (_identification, _authentication)
    return [table(evaluation, per) for table in kinds for per in evaluation.probes]


def records(evaluation: Evaluation) -> list[dict[str, Any]]:
    """A flat record for each method and kind of probe. Rates are from 0 to 1."""
    return [_record(evaluation, result) for result in evaluation.results]


def user_records(evaluation: Evaluation) -> list[dict[str, Any]]:
    return [
        {"method": result.method, "per": str(result.per)} | user
        for result in evaluation.results
        for user in _users(evaluation, result)
    ]


def as_dict(evaluation: Evaluation) -> dict[str, Any]:
    """The records, each with its ROC curve."""
    curves = (result.measures.curve for result in evaluation.results)
    rocs = ({"roc": {"far": c.far.tolist(), "frr": c.frr.tolist()}} for c in curves)
    return tables.split_fields(evaluation.split) | {
        "profiles": evaluation.profile_measures or None,
        "results": [record | roc for record, roc in zip(records(evaluation), rocs, strict=True)],
    }


def write_page(evaluation: Evaluation, path: Path) -> None:
    shown = "day" if "day" in evaluation.probes else next(iter(evaluation.probes))
    best = max(_of(evaluation, shown), key=lambda result: result.measures.top1.value)
    page = HtmlPage(
        "Identification and authentication from browsing",
        f"On probes of {probe_name(shown).lower()}, {METHODS[best.method]} ranks the right user "
        f"first among {len(evaluation.split.users):,} in {percent(best.measures.top1.value)}% of "
        f"cases. Its equal error rate is {percent(best.measures.eer.value)}%.",
    )
    page.facts(facts(evaluation))
    page.section(
        "Identification",
        "How often a probe's owner is ranked first, or in the first five, averaged over users. "
        "Brackets and whiskers are 95% intervals from resampling the users.",
    )
    page.plot("Top-1 rate of each method", 3.2, partial(_draw_top1, evaluation))
    for per in evaluation.probes:
        page.table(_identification(evaluation, per))
    page.section(
        "Authentication",
        "Every probe claims to be every user. FAR is the share of false claims accepted, and FRR "
        "the share of true ones rejected. They meet at the equal error rate (EER), shown as a dot, "
        "and the paper's accuracy is 100% less that. FAR and FRR are also given at a "
        f"FAR of at most {100 * evaluation.far:g}%. A claim is accepted at the score shown or "
        "above; these thresholds are chosen on the same probes.",
    )
    page.plot("ROC curve of each method", 3.9, partial(_draw_curves, evaluation))
    for per in evaluation.probes:
        page.table(_authentication(evaluation, per))
    page.section("The hardest users", "A mean hides those for whom the method seldom works.")
    hardest = sorted(_users(evaluation, best), key=lambda user: (user["top1"], -user["probes"]))
    rows = [(u["user"], f"{u['probes']:,}", percent(u["top1"])) for u in hardest[:_USERS_LISTED]]
    title = f"{METHODS[best.method]}, {probe_name(shown).lower()}"
    page.table(ResultTable(title, ("User", "Probes", "Top-1 %"), rows))
    page.save(path)


def _of(evaluation: Evaluation, per: Per) -> list[Result]:
    return [result for result in evaluation.results if result.per == per]


def _users(evaluation: Evaluation, result: Result) -> list[dict[str, Any]]:
    probes = evaluation.probes[result.per]
    return tables.user_fields(evaluation.split, probes, result.measures.user_top1)


def _title(task: str, evaluation: Evaluation, per: Per) -> str:
    probes = evaluation.probes[per]
    return (
        f"{task}, {probe_name(per).lower()}: {len(probes):,} probes, {len(probes.counts):,} users"
    )


def _identification(evaluation: Evaluation, per: Per) -> ResultTable:
    rows = []
    for result in _of(evaluation, per):
        k, w, rounds = result.parameters or (0, 0, 0)
        settings = (f"{k:,}", f"{w:.3g}", f"{rounds:,}") if k else ("-", "-", "-")
        rates = with_interval(result.measures.top1), with_interval(result.measures.top5)
        rows.append((METHODS[result.method], *settings, *rates))
    header = "Method", "k", "w", "L", "Top-1 %", "Top-5 %"
    return ResultTable(_title("Identification", evaluation, per), header, rows)


def _authentication(evaluation: Evaluation, per: Per) -> ResultTable:
    rows = []
    for result in _of(evaluation, per):
        found = result.measures
        equal = with_interval(found.eer), f"{found.eer_threshold:.5g}"
        rates = percent(found.far.value), with_interval(found.frr), f"{found.far_threshold:.5g}"
        rows.append((METHODS[result.method], *equal, *rates))
    header = "Method", "EER %", "EER score", "FAR %", "FRR %", "FAR score"
    return ResultTable(_title("Authentication", evaluation, per), header, rows)


def _record(evaluation: Evaluation, result: Result) -> dict[str, Any]:
    found, probes = result.measures, evaluation.probes[result.per]
    thresholds = {"eer_threshold": found.eer_threshold, "far_threshold": found.far_threshold}
    return {
        "method": result.method,
        "per": str(result.per),
        **dict(zip(("k", "w", "L"), result.parameters or [None] * 3, strict=True)),
        "probes": len(probes),
        "users": len(probes.counts),
        **tables.estimate_fields(top1=found.top1, top5=found.top5),
        "top1_over_probes": found.top1_over_probes,
        **tables.estimate_fields(eer=found.eer, far=found.far, frr=found.frr),
        "accuracy": 1 - found.eer.value,
        # An infinite threshold accepts nothing, and JSON has no word for it.
        **{name: value if math.isfinite(value) else None for name, value in thresholds.items()},
    }


def _panels(evaluation: Evaluation, figure: "Figure") -> list[tuple["Axes", list[Result]]]:
    panels = figure.subplots(1, len(evaluation.probes), sharey=True, squeeze=False)[0]
    for axes, per in zip(panels, evaluation.probes, strict=True):
        axes.set_title(probe_name(per))
    return list(zip(panels, (_of(evaluation, per) for per in evaluation.probes), strict=True))


def _draw_top1(evaluation: Evaluation, figure: "Figure") -> None:
    for axes, results in _panels(evaluation, figure):
        value, low, high = 100 * np.array([result.measures.top1 for result in results]).T
        names, colours = zip(
            *((METHODS[r.method], _COLOURS[r.method]) for r in results), strict=True
        )
        axes.barh(names, value, xerr=[value - low, high - value], color=colours)
        axes.axvline(100 / len(evaluation.split.users), color="black", linestyle=":")
        axes.set(xlim=(0, 100), ylim=(len(results) - 0.5, -0.5), xlabel="Top-1 % (dotted: chance)")


def _draw_curves(evaluation: Evaluation, figure: "Figure") -> None:
    panels = _panels(evaluation, figure)
    for axes, results in panels:
        axes.plot([0, 100], [0, 100], color="black", linestyle=":", label="Chance")
        for result in results:
            curve, equal = result.measures.curve, 100 * result.measures.eer.value
            style: dict[str, Any] = {"color": _COLOURS[result.method], "clip_on": False}
            axes.plot(100 * curve.far, 100 - 100 * curve.frr, label=METHODS[result.method], **style)
            axes.plot(equal, 100 - equal, "o", markersize=5, **style)
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="False claims accepted (FAR), %")
        axes.set_box_aspect(1)
    first = panels[0][0]
    first.set_ylabel("True claims accepted, %")
    legend = first.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=6, frameon=False)
