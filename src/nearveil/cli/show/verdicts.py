"""Printing a gallery's results in a terminal. Only --json and --csv give every reason."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from nearveil import limits
from nearveil.cli.show.text import printable

if TYPE_CHECKING:
    from nearveil.identity import Identification, Incident, Member, Verification

STALE = (
    f"The gallery is stale: most templates are over {limits.FRESH_DAYS} days older than these "
    "visits, so no error rate can be stated. Give the days in between to `nearveil enroll`. It "
    "learns a day only after a further week of use, so add --trust if you know that a recent log "
    "is the users' own"
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_members(members: Sequence["Member"]) -> None:
    rows = [
        (
            member.user,
            f"{member.visits:,}",
            f"{member.days:,}",
            member.first.partition("T")[0],
            member.last.partition("T")[0],
            "yes" if member.ready else "no",
            f"{member.waiting:,}",
        )
        for member in members
    ]
    _show("Users", ("user", "visits", "days", "first", "last", "ready", "waiting"), rows)


def show_matches(results: Sequence["Identification"], periods: bool = False) -> None:
    rows = [
        (
            f"{result.probe} {result.period}" if periods else result.probe,
            result.match or "no match",
            _score(result.score),
            _score(result.needed),
            f"{result.visits:,}",
            ", ".join(candidate.user for candidate in result.candidates),
            _top_reason(result.reasons),
        )
        for result in results
    ]
    header = "probe", "match", "score", "needed", "visits", "candidates", "top reason"
    _show("Matches", header, rows)
    if any(result.match is None for result in results):
        click.echo(
            "\nNo match means that a stranger could score as well as the first candidate.\n"
            "A higher --far lowers the score needed, and lets more strangers match."
        )


def show_decisions(results: Sequence["Verification"]) -> None:
    rows = [
        (r.user, r.period, r.decision, _score(r.score), f"{r.visits:,}", _top_reason(r.reasons))
        for r in results
    ]
    _show("Decisions", ("user", "period", "decision", "score", "visits", "top reason"), rows)
    _show_accounts(results)
    lines = {
        "Accepted from": [r.needed for r in results if r.needed is not None],
        "Rejected below": [r.rejected_below for r in results if r.rejected_below is not None],
    }
    if spans := [f"{name} a score of {_span(found)}." for name, found in lines.items() if found]:
        click.echo(
            f"\n{' '.join(spans)}\nThese thresholds depend on the number of visits and on --far."
        )


def show_incidents(incidents: Sequence["Incident"], err: bool = False) -> None:
    for incident in incidents:
        heading = f"{incident.id}  {incident.user}  {incident.severity} severity  {incident.status}"
        click.secho(f"\n{printable(heading)}", bold=True, err=err)
        click.echo(f"  from {incident.start} to {incident.end}, raised {incident.time}", err=err)
        for reason in incident.reasons:
            click.echo(f"  - {printable(reason)}", err=err)


def _show_accounts(results: Sequence["Verification"]) -> None:
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        tallies[result.user][result.decision] += 1
    rows = []
    for user, tally in tallies.items():
        accepted, judged = tally["accept"], tally.total() - tally["insufficient"]
        remark = "" if accepted else "NONE ACCEPTED" if judged else "not judged"
        row = user, f"{accepted} of {judged}", str(tally["challenge"]), str(tally["reject"]), remark
        rows.append(((not judged, accepted / (judged or 1), -judged), row))
    header = "user", "accepted", "challenged", "rejected", ""
    _show("Accounts, least accepted first", header, [row for _, row in sorted(rows)])


def _show(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table without wrapping its lines, so that grep finds whole hosts."""
    from rich.cells import cell_len, set_cell_size

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    click.secho(f"\n{title}", bold=True)
    for line in lines:
        click.echo("  ".join(map(set_cell_size, line, widths)).rstrip())


def _top_reason(reasons: Sequence[str]) -> str:
    return reasons[0] if reasons else ""


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(_score, (min(values), max(values)))))
