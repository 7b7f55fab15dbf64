"""The ledger's report as one HTML page, which can be sent to an advertiser with its bill."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from nearveil.counting.ledger import tables
from nearveil.counting.ledger.money import places
from nearveil.counting.ledger.outcomes import MEANINGS
from nearveil.counting.ledger.statement import Line, Statement, sums
from nearveil.counting.ledger.tables import amount, long_date
from nearveil.reports.charts import Point, bars, columns
from nearveil.reports.page import HtmlPage

_MOST_BARS = 8
_OVERVIEW_ROWS = 30
"""The rows in each table of a page about all advertisers. A page for one of them has more."""
_MOST_DAYS = 100
"""A period longer than this is plotted by month."""
_SECTIONS = {
    "advertiser": ("Advertisers", "Each advertiser owes the amount under Due."),
    "campaign": ("Campaigns", "No campaign is billed more than its budget or its daily budget."),
    "publisher": ("Publishers", "These are the sites that showed the ads."),
    "ad": ("Ads", "An ad pays the bid it had when it was chosen, and has a row for each bid."),
}
_TERMS = {
    "Impression": "One showing of an ad to a reader. Nobody is tracked, so there is no count of "
    "different readers.",
    "Click rate": "Clicks divided by impressions. A click counts once for each impression.",
    "Campaign": "A group of one advertiser's ads that share a budget.",
    "Bid": "The price of an ad. CPC is the cost of one click, and CPM is the cost of 1,000 "
    "impressions. An ad with no bid is free.",
    "Spend": "What the ads cost within their budgets. It is exact, so it can include a fraction of "
    "a cent.",
    "Unbilled": "The cost of ads that ran after their budget was spent. Nobody pays it.",
    "Due": "An advertiser's total spend, rounded down to whole cents, or to whole units of a "
    "currency that has no cents.",
}


def write_page(statement: Statement, path: Path) -> None:
    """Save the page. A page for one advertiser or campaign says nothing about any other."""
    chosen, days = statement.selection, statement.lines("day")
    # A name matches in any case, and the page should spell it as its owner does.
    spelled = {
        by: statement.lines(by)[0].names[by] if days else name
        for by in ("advertiser", "campaign", "publisher")
        if (name := getattr(chosen, by))
    }
    title = f"Ad report: {', '.join(spelled.values())}" if spelled else "Ad report"
    finding = _finding(days, statement.lines("advertiser"))
    scope = tables.filter_note(replace(chosen, **spelled))
    footer = (
        f"This report was made on {long_date(datetime.now(UTC).date())}. Days are in UTC. Sites "
        "send their counts in batches, so the figures for the latest days may still grow."
    )
    page = HtmlPage(title, [*finding, *filter(None, [scope])], footer=footer)
    if days:
        _add_figures(page, statement, days)
    if not chosen.is_for_advertiser:
        _add_outcomes(page, statement)
    page.save(path)


def _finding(days: Sequence[Line], advertisers: Sequence[Line]) -> list[str]:
    if not days:
        return ["No ad was counted."]
    first, last = (long_date(_day_of(days[at])) for at in (0, -1))
    period, totals = f"On {first}" if first == last else f"From {first} to {last}", sums(days)
    spend = " and ".join(amount(t.spend, t.currency) for t in totals if t.spend) or "nothing"
    shown, clicked = _times(_impressions(totals)), _times(_clicks(totals))
    finding = [
        f"{period}, the ads were shown {shown} and clicked {clicked}, and cost {spend}. "
        + tables.due_note(advertisers)
    ]
    if unbilled := " and ".join(amount(t.unbilled, t.currency) for t in totals if t.unbilled):
        finding.append(f"Ads worth another {unbilled} ran past their budgets, and are not billed.")
    return finding


def _add_figures(page: HtmlPage, statement: Statement, days: Sequence[Line]) -> None:
    impressions, clicks = _impressions(days), _clicks(days)
    page.tiles(
        [
            ("Impressions", f"{impressions:,}"),
            ("Clicks", f"{clicks:,}"),
            ("Click rate", f"{clicks / impressions:.2%}" if impressions else "-"),
            *(("Due", tables.amount_due(own)) for own in sums(statement.lines("advertiser"))),
        ]
    )
    if _day_of(days[0]) < _day_of(days[-1]):
        page.section("Over time")
        page.charts(_time_plots(days))
    page.section("What the terms mean")
    page.terms(_TERMS.items())
    most = tables.MOST_ROWS if statement.selection.is_for_advertiser else _OVERVIEW_ROWS
    for by, (heading, explanation) in _SECTIONS.items():
        lines = statement.lines(by)
        is_only_one = by == "advertiser" and statement.selection.is_for_advertiser
        if not is_only_one and any(line.names[by] is not None for line in lines):
            cut = f" The table lists the first {most} rows of {len(lines):,}, and adds up the rest."
            page.section(heading, explanation + cut * (len(lines) > most))
            _add_bars(page, lines)
            page.table(tables.spend_table(by, lines, most))
    page.section("Days", "Days on which nothing was counted are left out.")
    page.table(tables.spend_table("day", days))


def _add_outcomes(page: HtmlPage, statement: Statement) -> None:
    publishers = statement.publishers()
    page.section(
        "What the publishers sent",
        "A reader's device sends an encrypted report for each impression, click or empty place. "
        "The publisher's relay collects the reports, and forwards them in shuffled batches to the "
        "ledger, which counts them.",
        *tables.outcome_notes(publishers),
    )
    page.table(tables.outcome_table(publishers))
    page.terms((name.capitalize(), MEANINGS[name]) for name in tables.shown_outcomes(publishers))


def _add_bars(page: HtmlPage, lines: Sequence[Line]) -> None:
    spenders, digits = defaultdict(list), max(places(line.spend) for line in lines)
    for name, line in zip(tables.names_of(lines), lines, strict=True):
        if line.spend:
            figure = amount(line.spend, line.currency, digits)
            label = f"{name}, at {bid}" if (bid := tables.bid_of(line)) else name
            spenders[line.currency].append(Point(label, float(line.spend), figure))
    for points in spenders.values():
        if len(points) > 1:
            caption = "Spend" if len(points) <= _MOST_BARS else f"The {_MOST_BARS} highest spends"
            page.markup(bars(caption, points[:_MOST_BARS]))


def _time_plots(days: Sequence[Line]) -> list[str]:
    first, last = _day_of(days[0]), _day_of(days[-1])
    span = [first + timedelta(n) for n in range((last - first).days + 1)]
    step = "day" if len(span) <= _MOST_DAYS else "month"
    names = {day: f"{day.day} {day:%b}" if step == "day" else f"{day:%b %Y}" for day in span}
    periods: dict[str, list[Line]] = {name: [] for name in names.values()}
    for line in days:
        periods[names[_day_of(line)]].append(line)

    def plot(what: str, value: Callable[[Sequence[Line]], float], unit: str = "") -> str:
        points = [(name, value(own)) for name, own in periods.items()]
        return columns(f"{what} by {step}", points, unit)

    def spend_in(currency: str | None) -> Callable[[Sequence[Line]], float]:
        return lambda own: sum(float(line.spend) for line in own if line.currency == currency)

    def rate(own: Sequence[Line]) -> float:
        return 100 * _clicks(own) / _impressions(own) if _impressions(own) else 0

    spends = [
        plot(f"Spend in {total.currency}" if total.currency else "Spend", spend_in(total.currency))
        for total in sums(days)
        if total.spend
    ]
    counts = [plot("Impressions", _impressions), plot("Clicks", _clicks)]
    return [*spends, *counts, plot("Click rate", rate, "%")]


def _day_of(line: Line) -> date:
    return date.fromisoformat(line.names["day"])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _impressions(lines: Sequence[Line]) -> int:
    return sum(line.impressions for line in lines)


def _clicks(lines: Sequence[Line]) -> int:
    return sum(line.clicks for line in lines)
