"""The options that `evaluate` and `audit` share, and how both print and save their results."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import json_option
from nearveil.cli.options.genres import GenreFlags
from nearveil.cli.options.logs import Logs
from nearveil.cli.show.text import printable
from nearveil.core.files import check_not_an_input, check_output
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.identity.bags import Per
    from nearveil.identity.protocol import Cut
    from nearveil.reports.tables import ResultTable
    from nearveil.visits import Visits
    from nearveil.visits.genres import Genres

RATE = click.FloatRange(0, 1, min_open=True, max_open=True)

_ABOVE_ZERO = click.FloatRange(0, min_open=True)
_COUNT = click.IntRange(1)
_FILE = click.Path(path_type=Path)
_SUFFIXES = {"report": (".html", ".htm"), "csv": (".csv",), "user_csv": (".csv",)}
_FLAGS: dict[str, dict[str, Any]] = {
    "split": {
        "default": "user",
        "metavar": "user|date|YYYY-MM-DD",
        "help": "Where training ends and testing starts: at a separate date for each user, at one "
        "date for everybody, or at the start of this day.",
    },
    "share": {"type": RATE, "default": 0.7, "help": "The share of visits to train on."},
    "users": {
        "type": click.IntRange(2),
        "help": "Use a random sample of this many users. It scores higher than the whole log.",
    },
    "seed": {"type": click.IntRange(0), "default": 0, "help": "The seed of every random choice."},
    "report": {"type": _FILE, "help": "Save a report with charts, as FILE.html."},
    "csv": {"type": _FILE, "help": "Save the results, as FILE.csv."},
    "user_csv": {"type": _FILE, "help": "Save how often each user is identified, as FILE.csv."},
}


@dataclass(frozen=True)
class Study:
    protocol: dict[str, Any]
    """The keyword arguments that the functions `evaluate` and `audit` both take."""
    files: dict[str, Path]
    as_json: bool

    def read(self, logs: Logs, genre_flags: GenreFlags) -> tuple["Visits", "Genres"]:
        genres = genre_flags.load(logs.options["category_column"])
        with logs.streaming(["user", "time", *genres.columns]) as stream:
            for path in self.files.values():
                check_not_an_input(path, stream.paths)
            return stream.collect(), genres

    def deliver(self, result: Any, report: ModuleType, asked: Iterable["Per"]) -> None:
        """Save and print a result. `report` is the module of `nearveil.reports` that formats it."""
        from nearveil.cli.show.terminal import show_facts
        from nearveil.reports.study import amount
        from nearveil.reports.tables import write_csv

        if absent := [amount(per).lower() for per in asked if per not in result.probes]:
            click.echo(
                f"Note: no user has enough later visits for a test of {', '.join(absent)}", err=True
            )
        for flag, path in self.files.items():
            if flag == "report":
                report.write_page(result, path)
            else:
                write_csv((report.records if flag == "csv" else report.user_records)(result), path)
            click.echo(f"Saved {printable(path)}", err=True)
        if self.as_json:
            click.echo(json.dumps(report.as_dict(result)))
            return
        click.secho(click.wrap_text(report.title(result)), bold=True)
        show_facts(report.facts(result))
        for table in report.summary(result):
            show_table(table)
        terms = click.HelpFormatter()
        terms.write_dl(report.terms(result))
        click.echo(f"\n{terms.getvalue()}")
        # The finding comes last, so that it is on the screen when the command ends.
        click.secho("\n\n".join(map(click.wrap_text, report.finding(result))), bold=True)


def study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared flags. The command receives them as one parameter, `study`."""

    @wraps(command)
    def with_study(as_json: bool, **parameters: Any) -> None:
        flags = {name: parameters.pop(name) for name in _FLAGS}
        files = {name: flags[name] for name in _SUFFIXES if flags[name]}
        for name, path in files.items():
            check_output(path, _SUFFIXES[name])
        if len({path.resolve() for path in files.values()}) < len(files):
            raise InputError("--csv and --user-csv name the same file; give each its own")
        protocol = {name: flags[name] for name in ("share", "users", "seed")}
        protocol["cut"] = _cut(flags["split"])
        command(study=Study(protocol, files, as_json), **parameters)

    decorated = json_option("Print the results as one line of JSON.")(with_study)
    for name, settings in reversed(_FLAGS.items()):
        decorated = click.option(f"--{name.replace('_', '-')}", **settings)(decorated)
    return decorated


def hashing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of Bins and Mode Closest Hash. The command receives them as `hashing`."""

    @click.option(
        "--hashes", "n_hashes", type=_COUNT, help="For bins and mch: the hashes in a round (k)."
    )
    @click.option(
        "-w", "--width", type=_ABOVE_ZERO, help="For bins and mch: a hash's bucket width."
    )
    @click.option("-L", "--rounds", type=_COUNT, help="For bins and mch: the rounds that vote.")
    @click.option(
        "--miss-rate",
        type=RATE,
        help="Choose the three options above, to miss the nearest user at most this often.",
    )
    @wraps(command)
    def with_hashing(**parameters: Any) -> None:
        flags = {
            name: parameters.pop(name) for name in ("n_hashes", "width", "rounds", "miss_rate")
        }
        hashing = {name: value for name, value in flags.items() if value is not None}
        if "miss_rate" in hashing and len(hashing) > 1:
            raise InputError(
                "--miss-rate chooses --hashes, --width and --rounds; give it or them, not both"
            )
        command(hashing=hashing, **parameters)

    return with_hashing


def probe_kinds(_context: click.Context, _option: click.Parameter, text: str) -> list["Per"]:
    """Parse the value of an option such as `--per all,day,50`."""
    kinds: list[Any] = [word.strip() for word in text.lower().split(",")]
    for word in kinds:
        if word not in ("all", "day") and not (word.isdecimal() and len(word) < 10 and int(word)):
            raise click.BadParameter(f"{word!r} is not all, day or a number of visits")
    return list(dict.fromkeys(int(word) if word.isdecimal() else word for word in kinds))


def show_table(table: "ResultTable") -> None:
    """Print a table, with every column but the first aligned to the right."""
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=None, pad_edge=False, padding=(0, 0, 0, 2))
    for place, name in enumerate(table.header):
        grid.add_column(Text(name), justify="right" if place else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.print(Text(f"\n{printable(table.title)}", "bold"))
    console.print(grid)


def _cut(text: str) -> "Cut":
    if text in ("user", "date"):
        return "user" if text == "user" else "date"
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"--split is {text!r}; give user, date, or a day as YYYY-MM-DD") from None
