"""The incidents that are not closed, as an HTML page for an analyst."""

from collections.abc import Sequence
from datetime import date
from html import escape
from pathlib import Path

from nearveil.identity.gallery.results import Timeline
from nearveil.identity.monitor.incidents import Incident
from nearveil.reports import charts
from nearveil.reports.page import HtmlPage
from nearveil.reports.tables import ResultTable
from nearveil.visits.profiles import WEEKDAYS

_SEVERITIES = ("high", "medium", "low")
_MOST_DRAWN = 200
_TERMS = [
    ("Open", "The account's recent browsing does not look like its owner's."),
    ("Lapsed", "The browsing looks like the owner's again, but nobody has explained the change."),
    (
        "High",
        "There was a flood of visits to a new host, a match with another user's browsing, or both "
        "a new address and a new user agent.",
    ),
    ("Medium, low", "The evidence built up within three days (medium), or more slowly (low)."),
    ("Host", "A site's name. The number in brackets after a host counts the visits to it."),
]


def write_incidents(timelines: Sequence[Timeline], path: Path) -> None:
    """Save the page. Open incidents come first, in order of severity."""
    ordered = sorted(timelines, key=lambda timeline: _urgency(timeline.incident))
    incidents = [timeline.incident for timeline in ordered]
    page = HtmlPage("Possible account takeovers", _finding(incidents))
    if incidents:
        rows = [(i.user, i.severity, i.status, i.start[:10], i.id) for i in incidents]
        header = "Account", "Severity", "Status", "Began", "Id"
        page.table(ResultTable("Incidents that are not closed", header, rows))
        page.terms(_TERMS)
    for timeline in ordered[:_MOST_DRAWN]:
        _describe(page, timeline)
    if len(ordered) > _MOST_DRAWN:
        page.section("The rest", f"Only the first {_MOST_DRAWN} incidents are shown in detail.")
    page.save(path)


def _urgency(incident: Incident) -> tuple[bool, int, str]:
    return incident.status != "open", _SEVERITIES.index(incident.severity), incident.start


def _finding(incidents: Sequence[Incident]) -> list[str]:
    if not incidents:
        return ["No incident is waiting for an analyst."]
    count = sum(incident.status == "open" for incident in incidents)
    waiting = "1 incident is" if len(incidents) == 1 else f"{len(incidents):,} incidents are"
    return [
        f"{waiting} waiting for an analyst: {count:,} open and {len(incidents) - count:,} lapsed. "
        "An incident is a stretch of browsing that does not look like the account's owner.",
        "Ask the owner whether the browsing was theirs, and then close the incident.",
    ]


def _describe(page: HtmlPage, timeline: Timeline) -> None:
    incident = timeline.incident
    page.section(f"{incident.user}: {incident.severity} severity, {incident.status}")
    times = {"Began": incident.start, "Reported": incident.time, "Last seen": incident.end}
    page.facts([("Id", incident.id), *((name, _minute(time)) for name, time in times.items())])
    reasons = (f"<li>{escape(text[0].upper() + text[1:])}</li>" for text in incident.reasons)
    close = f"<code>nearveil gallery close {incident.id} --gallery FILE</code>"
    answers = "<code>--as owner</code> or <code>--as intruder</code>"
    page.markup(f"<ul>{''.join(reasons)}</ul><p>To close it, run {close} with {answers}.</p>")
    days = [_day(date.fromisoformat(day)) for day in timeline.days]
    # One scale of colour lets the reader compare the two charts.
    most = max(1, *map(max, timeline.hours), *map(max, timeline.usual_week))
    caption = "The account's visits, with suspect hours in orange"
    if timeline.days[0] > incident.start[:10] or timeline.days[-1] < incident.end[:10]:
        caption += ". Not all of the incident's days are drawn"
    own = charts.hours(caption, days, timeline.hours, most, timeline.suspect)
    usual = charts.hours("The owner's average week", WEEKDAYS, timeline.usual_week, most)
    page.charts([own, usual])


def _day(day: date) -> str:
    return f"{WEEKDAYS[day.weekday()]} {day.day} {day:%b}"


def _minute(time: str) -> str:
    return f"{time[:10]} {time[11:16]} (UTC{time[19:]})"
