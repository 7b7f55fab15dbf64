"""The result of `audit` as sentences, tables, records and an HTML page."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from nearveil.identity.audit import VIEWS, Audit, Exposure
from nearveil.identity.bags import Per
from nearveil.reports import charts, study
from nearveil.reports.page import HtmlPage
from nearveil.reports.study import amount, percent, with_interval
from nearveil.reports.tables import ResultTable

_USERS_LISTED = 20
_HEADLINE_VISITS = 100
_MOST_NAMES = 8
_FULL, *_, _COARSEST = VIEWS
_VIEW_NAMES = [view.name for view in VIEWS.values()]
_RATES = [
    study.TOP_K,
    study.INTERVAL,
    ("Vs. chance", "The top-1 rate divided by that of a blind guess."),
    (
        "Usually found",
        "The users for whom the first guess is right more than half the time, out of those who "
        "browsed enough to be tested.",
    ),
]
_KEPT = [
    ("Hosts", "The names of the sites visited, such as en.wikipedia.org."),
    ("Genres", "Only the kind of each site, such as news or shopping."),
    ("Hours", "The time of each visit. Without it, only the order of the visits is known."),
]


def title(audit: Audit) -> str:
    return study.title("How identifiable these users are", audit.split)


def finding(audit: Audit) -> list[str]:
    """Return paragraphs on how identifiable the users are, and whether coarser data would help."""
    per = _headline(audit)
    full, coarse = (_result(audit, view, per).top1 for view in (_FULL, _COARSEST))
    is_exposed = coarse.low > audit.chance()
    return [
        *study.sample_warning(audit.split),
        f"{study.given(per)}, somebody who knows the earlier log picks that user out of "
        f"{len(audit.split.users):,} at the first guess {percent(full.value)}% of the time, as "
        f"a mean over users. A blind guess gets {percent(audit.chance())}%.",
        f"If the log kept only the genre of each site, and no times, the rate would be "
        f"{percent(coarse.value)}%. That is {'still above' if is_exposed else 'not clearly above'} "
        "a blind guess. A better method could find more, so a low rate does not prove anonymity.",
    ]


def facts(audit: Audit) -> list[tuple[str, str]]:
    chance = f"{percent(audit.chance())}% top-1, {percent(audit.chance(5))}% top-5"
    return [*study.split_facts(audit.split), ("Blind guess", chance)]


def summary(audit: Audit) -> list[ResultTable]:
    """Return a table of the rates on the full data, and one of the top-1 rate in every view."""
    detail, views = [], []
    for per, probes in audit.probes.items():
        full = _result(audit, _FULL, per)
        rates = with_interval(full.top1), with_interval(full.top5)
        found = f"{full.usually_found:,} of {len(probes.counts):,}"
        detail.append((amount(per), *rates, f"{full.top1.value / audit.chance():,.1f}", found))
        views.append((amount(per), *(percent(_result(audit, v, per).top1.value) for v in VIEWS)))
    header = "Seen", "Top-1 %", "Top-5 %", "Vs. chance", "Usually found"
    return [
        ResultTable("Users identified from hosts and hours, mean over users", header, detail),
        ResultTable("Top-1 % by what the log keeps", ("Seen", *_VIEW_NAMES), views),
    ]


def terms(audit: Audit) -> list[tuple[str, str]]:
    """Return the meaning of each term that `summary` uses."""
    return [_test(audit), *_RATES, *_KEPT]


def records(audit: Audit) -> list[dict[str, Any]]:
    """Return a flat record for each view and amount of browsing. Rates run from 0 to 1."""
    return [
        {
            "view": result.view,
            "per": str(result.per),
            "probes": len(audit.probes[result.per]),
            "users": len(result.user_top1),
            **study.estimate_fields(top1=result.top1, top5=result.top5),
            "chance": audit.chance(),
            "usually_found": result.usually_found,
            "sampled_from": audit.split.sampled_from,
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
    """Return what `--json` prints."""
    return study.split_fields(audit.split) | {"chance": audit.chance(), "results": records(audit)}


def write_page(audit: Audit, path: Path) -> None:
    page, (detail, views) = HtmlPage(title(audit), finding(audit)), summary(audit)
    page.facts(facts(audit))
    page.section("How much browsing gives a user away?")
    page.terms([_test(audit), *_RATES])
    page.table(detail)
    page.section(
        "Does keeping less protect them?",
        "The same tests run on four versions of the log. A line can fall as more is seen, because "
        "a run counts only the users who browsed that much, while the last point counts everyone.",
    )
    page.terms(_KEPT)
    page.markup(_chart(audit))
    page.table(views)
    if (exposed := _most_exposed(audit)).rows:
        page.section(
            "The most exposed users", "The users who were identified most reliably come first."
        )
        page.table(exposed)
    page.save(path)


def _test(audit: Audit) -> tuple[str, str]:
    meaning = (
        "Somebody who knows each user's earlier visits sees this much of one user's later "
        "browsing, with the name removed, and guesses whose it is. Each such run is one test."
    )
    if sampled := [len(own) for own in audit.probes.values() if len(own) < own.available]:
        meaning += f" Where the log has more than {max(sampled):,} runs, that many are sampled."
    return "Seen", meaning


def _headline(audit: Audit) -> Per:
    """Return the size of test that the headline quotes.

    It is the most visits, up to 100, on which at least half of the users were tested.
    """
    half = max(len(probes.counts) for probes in audit.probes.values()) / 2
    common = (per for per, probes in audit.probes.items() if len(probes.counts) >= half)
    runs = [per for per in common if isinstance(per, int) and per <= _HEADLINE_VISITS]
    return max(runs) if runs else next(iter(audit.probes))


def _result(audit: Audit, view: str, per: Per) -> Exposure:
    return next(result for result in audit.results if (result.view, result.per) == (view, per))


def _users(audit: Audit, result: Exposure) -> list[dict[str, Any]]:
    return study.user_fields(audit.split, audit.probes[result.per], result.user_top1)


def _most_exposed(audit: Audit) -> ResultTable:
    per = _headline(audit)
    users = _users(audit, _result(audit, _FULL, per))
    rates = np.array([_result(audit, view, per).user_top1 for view in VIEWS]).T
    tests = np.array([user["probes"] for user in users])
    # Counting one more miss ranks 29 hits out of 30 above a lucky one out of one.
    order = np.argsort(-rates[:, 0] * tests / (tests + 1), kind="stable")
    rows = [
        (users[row]["user"], f"{users[row]['probes']:,}", *map(percent, rates[row]))
        for row in order[:_USERS_LISTED]
        if rates[row].any()
    ]
    header = "User", "Tests", *_VIEW_NAMES
    return ResultTable(f"Top-1 %, given {amount(per).lower()}", header, rows)


def _chart(audit: Audit) -> str:
    runs = sorted(per for per in audit.probes if isinstance(per, int))
    amounts: list[Per] = [*runs, *(per for per in audit.probes if per not in runs)]
    places, series = np.linspace(0, 1, len(amounts)), []
    for colour, (key, view) in enumerate(VIEWS.items()):
        estimates = np.array([_result(audit, key, per).top1 for per in amounts])
        points, lows, highs = (list(zip(places, rates, strict=True)) for rates in estimates.T)
        # A view without hours often lies on the one with them, so it is dashed.
        line = charts.Line(view.name, points, colour, not view.hours, points, lows + highs[::-1])
        series.append(line)
    blind = charts.Line("A blind guess", [(0, audit.chance()), (1, audit.chance())], dashed=True)
    stride = math.ceil(len(amounts) / _MOST_NAMES)
    return charts.lines(
        "Users identified, by what the log keeps",
        [*series, blind],
        [str(per) if at % stride == 0 else "" for at, per in enumerate(amounts)],
        x_title="Visits seen",
        y_title="Top-1, mean over users",
    )
