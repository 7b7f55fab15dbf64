"""The options that the gallery commands share, for opening a gallery and printing results."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import Command, json_option
from nearveil.cli.options.genres import GenreFlags, genre_options
from nearveil.cli.options.logs import Logs, log_options
from nearveil.core.files import check_not_an_input, check_output

if TYPE_CHECKING:
    from nearveil.identity.gallery.gallery import Gallery
    from nearveil.visits import Visits


gallery_path = click.option(
    "--gallery", "path", required=True, type=click.Path(path_type=Path), help="The gallery's file."
)


@dataclass(frozen=True)
class Case:
    """A gallery, and the logs that were given with it."""

    path: Path
    logs: Logs
    genre_flags: GenreFlags

    @contextmanager
    def open(self, *, create: bool = False) -> Iterator["Gallery"]:
        from nearveil.identity.gallery.gallery import Gallery

        genres = self.genre_flags.load(self.logs.options["category_column"])
        is_new = create and not self.path.exists()
        try:
            with Gallery(self.path, genres=genres, create=create) as gallery:
                yield gallery
        finally:
            if is_new and self.path.exists() and not self.path.stat().st_size:
                self.path.unlink()

    def read(self, gallery: "Gallery", others: Sequence[Path] = ()) -> "Visits":
        """Read the logs, or else `others`, in the gallery's time zone unless the user named one."""
        logs = self.logs.others(others) if others else self.logs
        return logs.in_zone(gallery.timezone).read(gallery.columns)

    @staticmethod
    def columns(gallery: "Gallery") -> list[str]:
        """Return the columns that the monitor reads from a log."""
        from nearveil.visits.options import ORIGINS

        return [*gallery.columns, *ORIGINS]

    def filled(self, gallery: "Gallery") -> Logs | None:
        """Return the logs without any empty files, or None if all of them are empty."""
        from nearveil.tables.packed import PackedFile

        paths = [p for p in self.logs.paths if not p.is_file() or PackedFile(p).head.strip()]
        if self.logs.paths and not (paths or self.logs.options["my_browsers"]):
            return None
        return replace(self.logs, paths=paths).in_zone(gallery.timezone)


def case_options(command: Command) -> Command:
    """Add LOG... and the log and genre options, and pass them with --gallery as `case`."""

    @partial(log_options, zone="the gallery's zone")
    @genre_options
    @wraps(command)
    def with_case(path: Path, logs: Logs, genre_flags: GenreFlags, **parameters: Any) -> None:
        command(case=Case(path, logs, genre_flags), **parameters)

    return with_case


@dataclass(frozen=True)
class Output:
    as_json: bool
    csv: Path | None

    def save(self, results: Sequence[Any]) -> None:
        from nearveil.reports.tables import write_csv

        if self.csv:
            records = (result.as_dict() for result in results)
            write_csv([{name: _cell(cell) for name, cell in r.items()} for r in records], self.csv)

    def deliver(self, title: str, results: Sequence[Any], show: Callable[[Any], None]) -> None:
        """Save the results, and print them as JSON or with `show`."""
        records = [result.as_dict() for result in results]
        self.save(results)
        if self.as_json:
            for record in records:
                click.echo(json.dumps(record))
        elif not records:
            click.echo(f"{title}: none")
        else:
            show(results)


def output_options(command: Command) -> Command:
    """Add --json and --csv, as one parameter, `output`."""

    @json_option("Print a line of JSON for each result.")
    @click.option("--csv", type=click.Path(path_type=Path), help="Save the results, as FILE.csv.")
    @wraps(command)
    def with_output(as_json: bool, csv: Path | None, **parameters: Any) -> None:
        if csv:
            check_output(csv, (".csv",))
            check_not_an_input(csv, [parameters["path"], *parameters.get("logs", ())])
        command(output=Output(as_json, csv), **parameters)

    return with_output


def _cell(value: Any) -> Any:
    return "; ".join(map(_shown, value)) if isinstance(value, list) else value


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(map(_shown, value.values()))
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
