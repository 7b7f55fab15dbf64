"""The incidents that wait for an analyst, as a page: each one's days beside its owner's week."""

import math
from collections.abc import Sequence
from datetime import date
from html import escape
from pathlib import Path

from nearveil.identity.gallery.results import Timeline
from nearveil.identity.monitor.incidents import Incident
from nearveil.reports.charts import captioned
from nearveil.reports.page import DARK_STYLE, HtmlPage
from nearveil.reports.tables import ResultTable
from nearveil.visits.profiles import WEEKDAYS

_SEVERITIES = ("high", "medium", "low")
_MOST_DRAWN = 200
_STYLE = """
:root { --usual: 43 108 176; --suspect: 213 94 0; --none: #f1f5f9 }
h2, li { overflow-wrap: anywhere }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr));
  gap: 1.5rem 2.5rem; align-items: start }
figure { margin: 0 }
figcaption { font-weight: 600; margin-bottom: .4rem }
.hours { display: grid; grid-template-columns: 5.2rem repeat(24, minmax(0, 1fr)); gap: 2px 1px;
  font-size: .75rem; line-height: 1.1rem; font-variant-numeric: tabular-nums }
:where(.hours) i { background: var(--none); border-radius: 2px }
.hours b { grid-column: span 6; font-weight: 400 }
i.usual { background: rgb(var(--usual) / var(--depth)) }
i.suspect { background: rgb(var(--suspect) / var(--depth)) }
.scale { display: flex; flex-wrap: wrap; gap: .2rem 1rem; font-size: .75rem; margin: .75rem 0 0 }
.scale i { display: inline-block; width: .9rem; height: .9rem; margin-right: .2rem;
  border-radius: 2px; vertical-align: middle }
@media (max-width: 40rem) {
  table { font-size: .8rem }
  th, td { padding: .25rem .3rem; white-space: normal }
  tbody th { overflow-wrap: anywhere; min-width: 4rem }
  tr > :last-child { display: none }  /* each incident's section has its id */
}
@media (prefers-color-scheme: dark) {
  :root { --usual: 99 179 237; --suspect: 255 140 60; --none: #232b38 }
}
"""


def write_incidents(timelines: Sequence[Timeline], path: Path) -> None:
    """Save the page, with open incidents first and the most severe of those first."""
    ordered = sorted(timelines, key=lambda timeline: _urgency(timeline.incident))
    incidents = [timeline.incident for timeline in ordered]
    page = HtmlPage("Possible takeovers", _finding(incidents), _STYLE + DARK_STYLE)
    if incidents:
        rows = [(i.user, i.severity, i.status, _minute(i.start), i.id) for i in incidents]
        header = "Account", "Severity", "Status", "Start", "Id"
        page.table(ResultTable("Incidents that are not closed", header, rows))
    for timeline in ordered[:_MOST_DRAWN]:
        _describe(page, timeline)
    if len(ordered) > _MOST_DRAWN:
        page.section("The rest", f"Only the first {_MOST_DRAWN} incidents are drawn.")
    page.save(path)


def _urgency(incident: Incident) -> tuple[bool, int, str]:
    return incident.status != "open", _SEVERITIES.index(incident.severity), incident.start


def _finding(incidents: Sequence[Incident]) -> str:
    if not incidents:
        return "No incident is waiting for an analyst."
    count = sum(incident.status == "open" for incident in incidents)
    return (
        f"{count:,} open and {len(incidents) - count:,} lapsed. Ask each owner, and then close "
        "the incident as theirs or an intruder's with the command nearveil gallery close."
    )


def _describe(page: HtmlPage, timeline: Timeline) -> None:
    incident = timeline.incident
    state = "It is open." if incident.status == "open" else "The owner seems to be back."
    page.section(incident.user, f"This incident is of {incident.severity} severity. {state}")
    times = {"Start": incident.start, "Raised": incident.time, "Latest": incident.end}
    page.facts([("Id", incident.id), *((name, _minute(time)) for name, time in times.items())])
    reasons = (f"<li>{escape(text[0].upper() + text[1:])}</li>" for text in incident.reasons)
    days = [f"{WEEKDAYS[date.fromisoformat(day).weekday()]} {day[5:]}" for day in timeline.days]
    most = max(1, *map(max, timeline.hours), *map(max, timeline.usual_week))
    own = _grid("Visits by hour, suspect in orange", days, timeline.hours, timeline.suspect, most)
    calm = [[False] * 24] * len(WEEKDAYS)
    usual = _grid("The owner's usual week", WEEKDAYS, timeline.usual_week, calm, most)
    page.markup(f'<ul>{"".join(reasons)}</ul><div class="pair">{own}{usual}</div>')
    page.markup(_scale(most))


def _scale(most: float) -> str:
    keys = (
        f"<span><i {_look('usual', count, most)}></i><i {_look('suspect', count, most)}></i>"
        f"{count:,}</span>"
        for count in sorted({1, *(math.ceil(most * share) for share in (0.1, 0.4, 1))})
    )
    return f'<p class="scale"><span>Visits in an hour:</span>{"".join(keys)}</p>'


def _look(kind: str, count: float, most: float) -> str:
    return f'class="{kind}" style="--depth:{0.2 + 0.8 * math.sqrt(count / most):.2f}"'


def _grid(
    caption: str,
    names: Sequence[str],
    counts: Sequence[Sequence[float]],
    suspect: Sequence[Sequence[bool]],
    most: float,
) -> str:
    """A row of 24 hours for each day. Both grids of an incident share one scale of colour."""
    cells = ["<span></span>", *(f"<b>{hour:02}:00</b>" for hour in range(0, 24, 6))]
    for name, hours, marks in zip(names, counts, suspect, strict=True):
        cells.append(f"<span>{name}</span>")
        for hour, (count, is_suspect) in enumerate(zip(hours, marks, strict=True)):
            kind = "suspect" if is_suspect else "usual"
            title = f"{name} {hour:02}:00, {math.ceil(count):,} visits"
            look = f' {_look(kind, count, most)} title="{title}"' if count else ""
            cells.append(f"<i{look}></i>")
    grid = f'<div class="hours" role="img" aria-label="{escape(caption)}">{"".join(cells)}</div>'
    return captioned(caption, grid)


def _minute(time: str) -> str:
    return f"{time[:10]} {time[11:16]} {time[19:]}"
