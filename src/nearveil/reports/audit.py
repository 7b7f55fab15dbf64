"""An audit as tables, records and a page."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearveil.identity.audit import VIEWS, Audit, Exposure
from nearveil.identity.bags import Per
from nearveil.identity.protocol import probe_name
from nearveil.reports import tables
from nearveil.reports.page import COLOURS, HtmlPage
from nearveil.reports.tables import ResultTable, percent, with_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USERS_LISTED = 20
_HEADLINE_VISITS = 100
_FULL, *_, _COARSEST = VIEWS


def facts(audit: Audit) -> list[tuple[str, str]]:
    chance = f"{percent(audit.chance())}% top-1, {percent(audit.chance(5))}% top-5"
    return [*tables.split_facts(audit.split, audit.probes), ("Chance", chance)]


def finding(audit: Audit) -> str:
    per = _headline(audit)
    full, coarse = (_result(audit, view, per).top1.value for view in (_FULL, _COARSEST))
    return (
        f"From {probe_name(per).lower()}, a user is picked out of {len(audit.split.users):,} in "
        f"{percent(full)}% of cases, {full / audit.chance():,.1f} times as often as by chance. "
        f"With genres alone and no hours it is {percent(coarse)}%, or "
        f"{coarse / audit.chance():,.1f} times chance. A better method could find more."
    )


def summary(audit: Audit) -> list[ResultTable]:
    """The full data in detail, and then the top-1 rate of every view."""
    detail, views = [], []
    for per, probes in audit.probes.items():
        full = _result(audit, _FULL, per)
        rates = with_interval(full.top1), with_interval(full.top5)
        found = f"{full.usually_found:,} of {len(probes.counts):,}"
        detail.append((probe_name(per), *rates, f"{full.top1.value / audit.chance():,.1f}", found))
        rates_by_view = (_result(audit, view, per).top1.value for view in VIEWS)
        views.append((probe_name(per), *map(percent, rates_by_view)))
    header = "Seen", "Top-1 %", "Top-5 %", "x chance", "Usually found"
    return [
        ResultTable("Users identified from hosts and hours", header, detail),
        ResultTable(
            "Top-1 % with coarser data", ("Seen", *(v.name for v in VIEWS.values())), views
        ),
    ]


def records(audit: Audit) -> list[dict[str, Any]]:
    """A flat record for each view and amount. Rates are from 0 to 1."""
    return [
        {
            "view": result.view,
            "per": str(result.per),
            "probes": len(audit.probes[result.per]),
            "users": len(result.user_top1),
            **tables.estimate_fields(top1=result.top1, top5=result.top5),
            "chance": audit.chance(),
            "usually_found": result.usually_found,
        }
        for result in audit.results
    ]


def user_records(audit: Audit) -> list[dict[str, Any]]:
    return [
        {"view": result.view, "per": str(result.per)} | user
        for result in audit.results
        for user in _users(audit, result)
    ]


def as_dict(audit: Audit) -> dict[str, Any]:
    return tables.split_fields(audit.split) | {"chance": audit.chance(), "results": records(audit)}


def write_page(audit: Audit, path: Path) -> None:
    page = HtmlPage("How identifiable are this log's users?", finding(audit))
    page.facts(facts(audit))
    page.section(
        "By the amount of browsing seen",
        "Somebody holds each user's earlier visits with their name, and sees a run of later visits "
        "without it. Top-1 is how often their first guess is right, averaged over the users who "
        "browsed that much. A user is usually found if it is right more often than not. Brackets "
        "and bands are 95% intervals from resampling the users.",
    )
    page.plot("Top-1 rate by the number of visits seen", 4.4, partial(_draw_amounts, audit))
    for table in summary(audit):
        page.table(table)
    page.section(
        "The most exposed users",
        "Coarser data protects some people less than others. Without hours, the order of visits "
        "is still seen.",
    )
    page.table(_most_exposed(audit))
    page.save(path)


def _headline(audit: Audit) -> Per:
    """The longest run of up to 100 visits that half of the users have."""
    half = max(len(probes.counts) for probes in audit.probes.values()) / 2
    common = (per for per, probes in audit.probes.items() if len(probes.counts) >= half)
    runs = [per for per in common if isinstance(per, int) and per <= _HEADLINE_VISITS]
    return max(runs) if runs else next(iter(audit.probes))


def _result(audit: Audit, view: str, per: Per) -> Exposure:
    return next(result for result in audit.results if (result.view, result.per) == (view, per))


def _users(audit: Audit, result: Exposure) -> list[dict[str, Any]]:
    return tables.user_fields(audit.split, audit.probes[result.per], result.user_top1)


def _most_exposed(audit: Audit) -> ResultTable:
    per = _headline(audit)
    users = _users(audit, _result(audit, _FULL, per))
    rates = np.array([_result(audit, view, per).user_top1 for view in VIEWS]).T
    order = np.lexsort(([-user["probes"] for user in users], -rates.mean(axis=1), -rates[:, 0]))
    rows = [
        (users[row]["user"], f"{users[row]['probes']:,}", *map(percent, rates[row]))
        for row in order[:_USERS_LISTED]
    ]
    header = "User", "Probes", *(view.name for view in VIEWS.values())
    return ResultTable(f"Top-1 % from {probe_name(per).lower()}", header, rows)


def _draw_amounts(audit: Audit, figure: "Figure") -> None:
    axes, places = figure.subplots(), range(len(audit.probes))
    for (key, view), colour in zip(VIEWS.items(), COLOURS, strict=False):
        value, low, high = 100 * np.array([_result(audit, key, per).top1 for per in audit.probes]).T
        line = "o-" if view.hours else ".--"  # The two often coincide.
        axes.plot(places, value, line, color=colour, label=view.name, clip_on=False)
        axes.fill_between(places, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.axhline(100 * audit.chance(), color="black", linestyle=":", label="Chance")
    axes.set_xticks(places, [probe_name(per) for per in audit.probes])
    axes.set(ylim=(0, 100), ylabel="Users identified (top-1), %")
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
