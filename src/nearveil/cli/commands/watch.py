"""`nearveil watch`"""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nearveil.cli.options.gallery import Case, Output, case_options, gallery_path, output_options
from nearveil.cli.options.logs import Logs, show_note
from nearveil.cli.show.text import printable
from nearveil.cli.show.verdicts import STALE, counted, show_incidents
from nearveil.core.files import check_not_an_input, check_output
from nearveil.core.work import silent
from nearveil.errors import DamagedGalleryError, InputError

if TYPE_CHECKING:
    from nearveil.identity import Gallery, Incident, Watch

INCIDENT_STATUS = 3
_NOTES_SHOWN = 50
_IDLE_SECONDS = 30

ecs_option = click.option(
    "--ecs", is_flag=True, help="Print a line of Elastic Common Schema JSON for each incident."
)
report_option = click.option(
    "--report",
    type=click.Path(path_type=Path),
    help="Save a page of the incidents that are not closed, as FILE.html.",
)


@dataclass
class Desk:
    """Sends incidents to the terminal, and to the files that the user asked for."""

    output: Output
    ecs: bool
    report: Path | None
    title: str = "Incidents"
    delivered: list["Incident"] = field(default_factory=list)

    def check(self, inputs: list[Path]) -> None:
        if self.ecs and self.output.as_json:
            raise click.UsageError("give only one of --json and --ecs")
        if self.report:
            check_output(self.report, (".html",))
            check_not_an_input(self.report, inputs)

    def deliver(self, incidents: list["Incident"]) -> None:
        self.delivered += incidents
        self.output.save(self.delivered)
        if self.ecs:
            for incident in incidents:
                click.echo(json.dumps(incident.as_ecs()))
        else:
            replace(self.output, csv=None).deliver(self.title, incidents, show_incidents)

    def draw(self, gallery: "Gallery") -> None:
        if self.report:
            from nearveil.reports.incidents import write_incidents

            write_incidents(gallery.timelines(), self.report)


@click.command(epilog="Example: nearveil watch today.log --gallery staff.db")
@gallery_path
@click.option("--follow", is_flag=True, help="Keep reading as the logs grow and are rotated.")
@click.option(
    "--false-alarms",
    type=float,
    metavar="RATE",
    help="False incidents per 1,000 of the owners' visits.  [default: 2 per 100 account-days]",
)
@click.option(
    "--exit-status",
    is_flag=True,
    help=f"Exit with {INCIDENT_STATUS} if an incident is new or has escalated.",
)
@report_option
@ecs_option
@output_options
@case_options
def watch(
    case: Case,
    output: Output,
    follow: bool,
    false_alarms: float | None,
    exit_status: bool,
    report: Path | None,
    ecs: bool,
) -> None:
    """Judge a log's new visits, and report accounts that may have been taken over.

    The evidence is kept in the gallery between runs. Give - as LOG to read standard input.
    """
    desk = Desk(output, ecs, report, "New incidents")
    desk.check([case.path, *case.logs.paths])
    with case.open() as gallery:
        watching, logs = gallery.watch(false_alarms), case.logs.in_zone(gallery.timezone)
        watching.feed(None, desk.deliver)  # those that `enroll` raised, or a crash cut off
        if follow or Path("-") in logs.paths:
            desk.draw(gallery)
            _follow(gallery, watching, logs, desk)
        elif filled := case.filled(gallery):
            with filled.streaming(case.columns(gallery), may_be_empty=True) as stream:
                watching.feed(stream, desk.deliver)
        if not desk.delivered:
            desk.deliver([])
        desk.draw(gallery)
        _sum_up(watching, len(desk.delivered), gallery.incidents())
    if exit_status and desk.delivered:
        sys.exit(INCIDENT_STATUS)


def _follow(gallery: "Gallery", watching: "Watch", logs: Logs, desk: Desk) -> None:
    """Watch a live log until it closes or the command is stopped. Bad lines are skipped."""
    from nearveil.visits.follow import pieces

    if not logs.paths:
        raise InputError("there is nothing to follow; give a log, or - for standard input")
    noted: set[str] = set()

    def note(text: str) -> None:
        if text not in noted and len(noted) < _NOTES_SHOWN:
            noted.add(text)
            show_note(text)

    heard = asked = time.monotonic()
    is_running = False
    with _until_stopped(), closing(pieces(logs.paths, sys.stdin.buffer)) as stream:
        for piece in stream:
            reported, now = len(desk.delivered), time.monotonic()
            if piece:
                is_running |= _feed(gallery, watching, logs, piece, desk, note, is_running)
                heard = asked = time.monotonic()
            elif now - asked >= _IDLE_SECONDS:
                asked = now
                watching.idle(now - heard, desk.deliver)
            if len(desk.delivered) > reported:
                desk.draw(gallery)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Treat Ctrl-C and SIGTERM as a normal end, so that the watch cleans up and sums up."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _feed(
    gallery: "Gallery",
    watching: "Watch",
    logs: Logs,
    piece: Path,
    desk: Desk,
    note: Callable[[str], None],
    is_running: bool,
) -> bool:
    """Watch one piece of a live log, and return whether it had any visits."""
    from nearveil.tables.times.order import AmbiguousDatesError

    name = "standard input" if Path("-") in logs.paths else piece.name
    stream = None
    try:
        stream = replace(logs, paths=[piece]).scan(silent, Case.columns(gallery))
        watching.feed(stream, desk.deliver)
    except InputError as error:
        message = str(error).replace(str(piece), name)
        lacks_user = stream is not None and stream.summary.dropped.get("other_user")
        will_last = isinstance(error, DamagedGalleryError | AmbiguousDatesError)
        if will_last or not (is_running or lacks_user):
            raise type(error)(message) from None
        if not lacks_user:
            show_note(f"skipped some lines: {message}")
        return bool(lacks_user)
    for text in stream.summary.notes:
        note(text.replace(str(piece), name))
    return stream.summary.visits > 0


def _sum_up(watching: "Watch", new: int, incidents: list["Incident"]) -> None:
    from nearveil.identity.gallery.state import future_note

    tally = watching.tally
    if tally.future:
        show_note(future_note(tally.future))
    if skipped := sorted(watching.unwatched):
        users = counted(len(skipped), "user") + " or more" * (len(skipped) >= watching.NAMES_KEPT)
        show_note(
            f"skipped {users} with no enrolled history or too little "
            f"({printable(', '.join(skipped[:5]))}{', ...' * (len(skipped) > 5)}); to watch "
            "them, give their logs to `nearveil enroll`"
        )
    if tally.early:
        show_note(
            f"skipped {counted(tally.early, 'visit')} from before the end of the enrolled "
            "history, since judging those would be no test"
        )
    if tally.repeated:
        show_note(f"skipped {counted(tally.repeated, 'visit')} that the gallery had seen before")
    if watching.unfinished:
        show_note(
            f"the log ends during {counted(watching.unfinished, 'sitting')}, which the next run "
            "will judge"
        )
    still_open = sum(incident.status == "open" for incident in incidents)
    found = f"{counted(new, 'new or escalated incident')}, and {still_open:,} open in all."
    if lapsed := sum(incident.status == "lapsed" for incident in incidents):
        found += f" {counted(lapsed, 'lapsed incident')} still to close."
    lines = [f"Nobody was watched: no enrolled account has new visits. {found}"]
    if tally.watched:
        accounts = counted(len(tally.watched), "account")
        lines = [f"Watched {counted(tally.watched.total(), 'visit')} of {accounts}. {found}"]
    if 2 * tally.stale_days > tally.days:
        lines.append(f"{STALE}.")
    elif tally.days:
        lines.append(
            f"Judged {counted(tally.days, 'account-day')}. In that many, expect up to about "
            f"{tally.days * watching.daily_rate:,.2f} false incidents."
        )
    if new or still_open or lapsed:
        lines.append(
            "An incident is no proof about a person. Ask the owner, and then run "
            "`nearveil gallery close ID --as owner` or `--as intruder`."
        )
    click.echo("\n".join(lines), err=True)
