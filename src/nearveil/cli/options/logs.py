"""The LOG... argument and the flags that every command which reads visits shares.

@click.command()
@log_options
def command(logs: Logs, ...) -> None:
    visits = logs.read()
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.show.text import printable
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.core.work import Progress
    from nearveil.visits import Summary, Visits, VisitStream

_COLUMNS = {
    "user": "The column of user names.",
    "time": "The column of times.",
    "date": "The column of dates, if the times have none.",
    "url": "The column of URLs.",
    "host": "The column of hosts.",
    "title": "The column of page titles.",
    "category": "The column of the log's own categories.",
}
_SHOWN_ROLES = (
    "user",
    "client",
    "agent",
    "date",
    "time",
    "zone",
    "url",
    "host",
    "path",
    "title",
    "category",
)
_SHOWN_CHOICES = 10
_FLAGS: dict[str, dict[str, Any]] = {
    "my_browsers": {
        "is_flag": True,
        "help": "Read the histories of the browsers on this computer.",
    },
    "include_synced": {
        "is_flag": True,
        "help": "Keep visits that were synced from other devices or imported.",
    },
    "user": {
        "metavar": "NAME",
        "help": "Keep only this user's visits. If no user has this name, the files that name no "
        "users, such as browser histories, are given to it.",
    },
    "date_order": {
        "type": click.Choice(["dmy", "mdy"], case_sensitive=False),
        "help": "Whether 01/02/2024 has the day or the month first.",
    },
    **{f"{role}_column": {"metavar": "NAME", "help": text} for role, text in _COLUMNS.items()},
    "column_names": {
        "metavar": "A,B,...",
        "callback": lambda _, __, names: [n.strip() for n in names.split(",")] if names else (),
        "help": "Column names for a table with no header. An empty name skips a column.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet to read in an Excel workbook."},
    "encoding": {
        "metavar": "NAME",
        "help": "The encoding of text that is not UTF-8, such as cp1252.",
    },
    "year": {"type": int, "help": "The year of the first record, if the times have no year."},
    "alias": {
        "metavar": "OTHER=USER",
        "multiple": True,
        "help": "Another name for a user, as in 'CORP\\ann=ann' or '*@corp.example=*'.",
    },
    "aliases": {
        "metavar": "FILE",
        "help": "A table of other names, with the columns alias and user.",
    },
}


@dataclass(frozen=True)
class Logs:
    """The logs that the user gave, and how to read them."""

    paths: Sequence[Path]
    timezone: str | None
    options: dict[str, Any]

    def in_zone(self, stored: str | None) -> "Logs":
        """Return these logs with a stored zone, such as a gallery's, unless the user gave one."""
        return replace(self, timezone=self.timezone or stored)

    def others(self, paths: Sequence[Path]) -> "Logs":
        """Return other people's logs, such as a background, to be read with the same flags."""
        options = self.options | {"my_browsers": False, "user": None}
        return replace(self, paths=paths, options=options)

    def scan(self, progress: "Progress", columns: Sequence[str] | None = None) -> "VisitStream":
        """Open a stream that prints nothing. Pass its summary to `report` afterwards."""
        from nearveil.visits import COLUMNS, scan_visits

        return scan_visits(
            self.paths,
            timezone=self.timezone,
            progress=progress,
            columns=columns or COLUMNS,
            **self.options,
        )

    @contextmanager
    def streaming(
        self, columns: Sequence[str] | None = None, *, may_be_empty: bool = False
    ) -> Iterator["VisitStream"]:
        """Give a stream to read inside the block. Show progress, and then print the notes."""
        from nearveil.cli.show.terminal import showing_progress

        with showing_progress() as progress:
            stream = self.scan(progress, columns)
            yield stream
        self.report(stream.summary, may_be_empty)

    def read(self, columns: Sequence[str] | None = None) -> "Visits":
        """Read all the visits. Show progress, and then print the notes."""
        with self.streaming(columns) as stream:
            return stream.collect()

    def report(self, summary: "Summary", may_be_empty: bool = False) -> None:
        """Print the notes and drops to standard error, and refuse logs with no visits."""
        show_notes(summary)
        if not summary.visits and not (may_be_empty and "unreadable" not in summary.dropped):
            names = ", ".join(map(str, self.paths[:3])) or "your browsers"
            cause = f"dropped {summary.drops()}" if summary.dropped else "no records"
            raise InputError(f"there are no visits in {names}: {cause}; give a log of web pages")
        if summary.dropped:
            kept = f"Kept {summary.visits:,} of {summary.records:,} records"
            click.echo(f"{kept}; dropped {summary.drops()}.", err=True)


def show_notes(summary: "Summary") -> None:
    """Print the columns that were used, and the reader's notes, to standard error."""
    sources: dict[str, list[str]] = {}
    for source, roles in summary.columns.items():
        taken = (
            f"{role} from {' or '.join(repr(name[:40]) for name in roles[role])}"
            for role in _SHOWN_ROLES
            if roles.get(role)
        )
        sources.setdefault(", ".join(taken), []).append(source)
    for choice, (first, *others) in list(sources.items())[:_SHOWN_CHOICES]:
        more = f" and {len(others):,} more" if others else ""
        click.echo(printable(f"Columns of {first}{more}: {choice}"), err=True)
    if len(sources) > _SHOWN_CHOICES:
        click.echo(
            f"Other files use {len(sources) - _SHOWN_CHOICES:,} more sets of columns", err=True
        )
    for note in summary.notes:
        show_note(note)


def show_note(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def with_flags(
    command: Callable[..., None], flags: dict[str, dict[str, Any]]
) -> Callable[..., None]:
    """Add an option for each name, with its settings."""
    for name, settings in reversed(flags.items()):
        repeats: dict[str, Any] = (
            {"help": f"{settings['help']} Repeatable."} if settings.get("multiple") else {}
        )
        command = click.option(f"--{name.replace('_', '-')}", **settings | repeats)(command)
    return command


def _aliases(given: Sequence[str], table: str | None) -> dict[str, str]:
    from nearveil.visits.people import People, alias_pairs

    pairs = alias_pairs(table)
    for pair in given:
        other, sign, user = pair.rpartition("=")  # An LDAP name has this sign too.
        if not sign:
            raise click.BadParameter(f"write {pair!r} as OTHER=USER", param_hint="--alias")
        pairs.append((other, user))
    People(pairs)  # This refuses an alias with two users. A dict would silently keep one.
    return dict(pairs)


def log_options(
    command: Callable[..., None], *, argument: bool = True, zone: str = "this machine's zone"
) -> Callable[..., None]:
    """Add LOG... and the shared flags. The command receives them as one parameter, `logs`.

    Without the argument, `logs.paths` is empty, for a command that takes its files by a flag.
    `zone` is what the help calls the default of --timezone.
    """

    @wraps(command)
    def with_logs(
        logs: Sequence[Path] = (), timezone: str | None = None, **parameters: Any
    ) -> None:
        options = {name: parameters.pop(name) for name in _FLAGS}
        if pairs := options.pop("alias"):
            options["aliases"] = _aliases(pairs, options["aliases"])
        command(logs=Logs(logs, timezone, options), **parameters)

    where = f"The time zone where the people were, such as Europe/Paris.  [default: {zone}]"
    decorated = with_flags(with_logs, {"timezone": {"metavar": "ZONE", "help": where}, **_FLAGS})
    paths = click.argument("logs", metavar="LOG...", nargs=-1, type=click.Path(path_type=Path))
    return paths(decorated) if argument else decorated
