"""The ledger's report as a page. Its plots are HTML, so their text keeps its size on a phone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from html import escape
from pathlib import Path

from nearveil.counting.ledger.money import places
from nearveil.counting.ledger.statement import Line, Statement, sums
from nearveil.counting.ledger.tables import (
    amount,
    names_of,
    outcome_notes,
    outcome_table,
    spend_table,
)
from nearveil.reports.charts import Point, bars, columns
from nearveil.reports.page import HtmlPage

_MOST_ROWS = 200
_MOST_BARS = 8
_MOST_DAYS = 100
"""A longer period is plotted by month."""
_FOOTER = (
    "Days are in UTC. Readers' devices report each ad that was seen and each click, and nobody is "
    "tracked, so there are no counts of unique readers. Amounts are exact, and not rounded."
)
_SECTIONS = {
    "campaign": ("Campaigns", "No campaign is billed past its budget or its daily budget."),
    "advertiser": ("Advertisers", "What each advertiser owes for this period."),
    "publisher": ("Publishers", "The sites on which the ads were shown."),
    "ad": ("Ads", "Each ad pays the bid that it had when it was chosen."),
}


def write_page(statement: Statement, path: Path) -> None:
    """Save the page. One for an advertiser or a campaign holds nothing about any other."""
    chosen, days = statement.selection, statement.lines("day")
    # A name matches in any case, and the page should spell it as its owner does.
    subjects = [
        statement.lines(by)[0].names[by] if days else name
        for by in ("advertiser", "campaign", "publisher")
        if (name := getattr(chosen, by))
    ]
    title = f"Ad report: {', '.join(subjects)}" if subjects else "Ad report"
    if not days:
        page = HtmlPage(title, "No ad was counted in this period.", footer=_FOOTER)
    else:
        first, last = (date.fromisoformat(days[at].names["day"]) for at in (0, -1))
        finding = _finding(sums(days), chosen.since or first, chosen.until or last)
        page = HtmlPage(title, finding, footer=_FOOTER)
        page.markup(_tiles(sums(days)))
        page.section("Over time", "Ads are counted in batches, so the latest day may still grow.")
        page.markup(_time_plots(days, first, last))
        for by, (heading, explanation) in _SECTIONS.items():
            if by != "advertiser" or not chosen.is_for_advertiser:
                _add_grouping(page, by, statement.lines(by), heading, explanation)
        page.section("Days", "Days on which nothing was counted are left out.")
        page.table(spend_table("day", days))
    if not chosen.is_for_advertiser:
        publishers = statement.publishers()
        explanation = "What became of the reports that each publisher's relay sent."
        page.section("Reports", " ".join([explanation, *outcome_notes(publishers)]))
        page.table(outcome_table(publishers))
    page.save(path)


def _finding(totals: Sequence[Line], first: date, last: date) -> str:
    period = f"On {_long(first)}" if first == last else f"From {_long(first)} to {_long(last)}"
    spend = " and ".join(amount(t.spend, t.currency) for t in totals if t.spend) or "nothing"
    unbilled = " and ".join(amount(t.unbilled, t.currency) for t in totals if t.unbilled)
    more = f" A further {unbilled} was delivered past the budgets, and is not billed."
    return f"{period}, the ads cost {spend}.{more if unbilled else ''}"


def _long(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _tiles(totals: Sequence[Line]) -> str:
    impressions, clicks = _impressions(totals), _clicks(totals)
    figures = [
        ("Impressions", f"{impressions:,}"),
        ("Clicks", f"{clicks:,}"),
        ("Click rate", f"{clicks / impressions:.2%}" if impressions else "-"),
        *(("Spend", amount(total.spend, total.currency)) for total in totals),
    ]
    tiles = "".join(f"<p>{name}<b>{escape(value)}</b></p>" for name, value in figures)
    return f'<div class="tiles">{tiles}</div>'


def _impressions(lines: Sequence[Line]) -> int:
    return sum(line.impressions for line in lines)


def _clicks(lines: Sequence[Line]) -> int:
    return sum(line.clicks for line in lines)


def _time_plots(days: Sequence[Line], first: date, last: date) -> str:
    span = [first + timedelta(n) for n in range((last - first).days + 1)]
    step = "day" if len(span) <= _MOST_DAYS else "month"
    names = {
        day.isoformat(): f"{day.day} {day:%b}" if step == "day" else f"{day:%b %Y}" for day in span
    }
    periods: dict[str, list[Line]] = {name: [] for name in names.values()}
    for line in days:
        periods[names[line.names["day"]]].append(line)

    def plot(what: str, value: Callable[[Sequence[Line]], float], unit: str = "") -> str:
        points = [(name, value(own)) for name, own in periods.items()]
        return columns(f"{what} by {step}", points, unit)

    def spend_in(currency: str | None) -> Callable[[Sequence[Line]], float]:
        return lambda own: sum(float(line.spend) for line in own if line.currency == currency)

    def rate(own: Sequence[Line]) -> float:
        return 100 * _clicks(own) / _impressions(own) if _impressions(own) else 0

    plots = [
        plot(f"Spend in {total.currency}" if total.currency else "Spend", spend_in(total.currency))
        for total in sums(days)
        if total.spend
    ]
    plots += [
        plot("Impressions", _impressions),
        plot("Clicks", _clicks),
        plot("Click rate", rate, "%"),
    ]
    return f'<div class="charts">{"".join(plots)}</div>'


def _add_grouping(
    page: HtmlPage, by: str, lines: Sequence[Line], heading: str, explanation: str
) -> None:
    if all(line.names[by] is None for line in lines):
        return
    page.section(heading, explanation)
    spenders, digits = defaultdict(list), max(places(line.spend) for line in lines)
    for name, line in zip(names_of(lines), lines, strict=True):
        if line.spend:
            figure = amount(line.spend, line.currency, digits)
            spenders[line.currency].append(Point(name, float(line.spend), figure))
    for points in spenders.values():
        if len(points) > 1:
            caption = "Spend" if len(points) <= _MOST_BARS else f"The {_MOST_BARS} that spent most"
            page.markup(bars(caption, points[:_MOST_BARS]))
    page.table(spend_table(by, lines, _MOST_ROWS))
