"""`nearveil interests`, and the flags that it shares with `nearveil ads`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import Command, encoder_options, json_option
from nearveil.cli.options.logs import Logs, log_options
from nearveil.cli.show.languages import unjudged_note
from nearveil.cli.show.text import printable
from nearveil.core.home import expanded
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.ads.profile import Profile, Removal
    from nearveil.text import EncoderLike


_FILE = click.Path(path_type=Path)
_named_profile = click.option(
    "--profile", "path", type=_FILE, metavar="FILE", required=True, help="The profile's file."
)


@dataclass(frozen=True)
class Person:
    """The options that say where one person's interests come from."""

    logs: Logs
    path: Path | None
    allow: tuple[str, ...]
    encoder: "EncoderLike"

    @property
    def has_history(self) -> bool:
        return bool(self.logs.paths or self.logs.options["my_browsers"])

    @contextmanager
    def profile(self, create: bool = True) -> Iterator["Profile"]:
        """Yield the profile with the history added. It is saved only if --profile was given."""
        from nearveil.advertising import Profile, open_profile, read_history

        if create and self.path and not expanded(self.path).exists():
            click.echo(f"Note: starting a new profile, {printable(self.path)}.", err=True)
        opened = open_profile(self.path, create=create) if self.path else nullcontext(Profile())
        with opened as profile:
            if self.has_history:
                visits = self._visits()
                unjudged = read_history(profile, visits, encoder=self.encoder, allow=self.allow)
                if unjudged:
                    click.echo(unjudged_note(unjudged), err=True)
            yield profile

    def _visits(self) -> object:
        from nearveil.advertising.history import COLUMNS
        from nearveil.cli.show.terminal import showing_progress
        from nearveil.visits import read_visits

        with showing_progress() as progress:
            zone = self.logs.timezone or "UTC"  # a few hours make no difference to a page's weight
            visits = read_visits(
                self.logs.paths,
                columns=COLUMNS,
                timezone=zone,
                progress=progress,
                **self.logs.options,
            )
        if visits.summary.records:  # an empty history is no mistake here
            self.logs.report(visits.summary)
        return visits


def person_options(command: Command) -> Command:
    """Add --history, --profile and the flags for reading them, as one parameter, `person`."""

    @wraps(command)
    def with_person(
        logs: Logs,
        history: tuple[Path, ...],
        path: Path | None,
        allow: tuple[str, ...],
        encoder: "EncoderLike",
        **parameters: Any,
    ) -> None:
        genres = tuple(genre.strip().lower() for genre in allow)
        command(person=Person(replace(logs, paths=history), path, genres, encoder), **parameters)

    options: list[Callable[[Command], Command]] = [
        click.option(
            "--history",
            multiple=True,
            type=_FILE,
            metavar="FILE",
            help="A browser history or a log of visits. Repeatable.",
        ),
        click.option(
            "--profile",
            "path",
            type=_FILE,
            metavar="FILE",
            help="Keep interests, removals and counts in this file. Without it, nothing is kept.",
        ),
        click.option(
            "--allow-sensitive",
            "allow",
            multiple=True,
            metavar="GENRE",
            help="Also use pages on health, sexuality, religion, politics or debt. Repeatable.",
        ),
        encoder_options,
    ]
    decorated = log_options(with_person, argument=False)
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


@click.group(epilog="Example: nearveil interests list --my-browsers")
def interests() -> None:
    """See and change the interests that choose your ads. Nothing leaves the machine."""


@interests.command("list", epilog="Example: nearveil interests list --my-browsers --profile me.nvp")
@click.option("--top", type=click.IntRange(1), default=10, help="How many interests to list.")
@json_option("Print a line of JSON, with every page.")
@person_options
def list_interests(person: Person, top: int, as_json: bool) -> None:
    """List the interests of a history or a profile, strongest first.

    Given both, it adds the history to the profile.
    """
    if not (person.has_history or person.path):
        raise click.UsageError("give --history FILE, --my-browsers or --profile FILE")
    with person.profile(create=person.has_history) as profile:
        found, removals, blocked = profile.interests(), profile.removals(), sorted(profile.blocked)
    if as_json:
        listed = {
            "interests": [one.as_dict() for one in found],
            "removals": [one.as_dict() for one in removals],
            "blocked": blocked,
        }
        click.echo(json.dumps(listed))
        return
    click.echo("id        weight  pages  most typical page" if found else "No interests.")
    for one in found[:top]:
        weight = f"{one.weight:.1%}" if one.weight >= 0.001 else "<0.1%"
        click.echo(f"{one.id}  {weight:>6}  {len(one.pages):5}  {printable(one.label)}")
    if len(found) > top:
        click.echo(f"And {len(found) - top:,} weaker; --top {len(found)} lists them all.")
    if removals:
        click.echo("Removed, until `nearveil interests restore ID`:")
    for removal in removals:
        day = "" if removal.time is None else datetime.fromtimestamp(removal.time).date()
        click.echo(f"{removal.id}  {day!s:13}  {_subject(removal)}")
    if blocked:
        click.echo(f"Blocked advertisers: {printable(', '.join(blocked))}")


def _subject(removal: "Removal") -> str:
    return printable(removal.label) or "(no words were kept)"


@interests.command(epilog="Example: nearveil interests remove 5f3a09c1 --profile me.nvp")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@_named_profile
def remove(ids: tuple[str, ...], path: Path) -> None:
    """Remove interests. Later pages on their subjects are ignored, and such ads are avoided."""
    from nearveil.advertising import open_profile

    with open_profile(path, create=False) as profile:
        removed = {given: profile.remove(given) for given in dict.fromkeys(ids)}
    for given, interest in removed.items():
        said = f"Removed {given}: {interest.label}" if interest else f"{given} was removed already."
        click.echo(printable(said))


@interests.command(epilog="Example: nearveil interests restore 5f3a09c1 --profile me.nvp")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@_named_profile
def restore(ids: tuple[str, ...], path: Path) -> None:
    """Undo removals. Their pages count again when a history is next read."""
    from nearveil.advertising import open_profile

    restored = []
    with open_profile(path, create=False) as profile:
        for given in dict.fromkeys(ids):
            if not (removal := profile.restore(given)):
                raise InputError(
                    f"the profile has no removal {given!r:.40}; `interests list` gives the ids"
                )
            restored.append(removal)
    for removal in restored:
        click.echo(f"Restored {removal.id}: {_subject(removal)}")


@interests.command(epilog='Example: nearveil interests block "Acme Ltd" --profile me.nvp')
@click.argument("advertiser")
@_named_profile
def block(advertiser: str, path: Path) -> None:
    """Never choose this advertiser's ads."""
    from nearveil.advertising import open_profile

    with open_profile(path, create=False) as profile:
        profile.block(advertiser)
    click.echo(f"Blocked {printable(advertiser)}")


@interests.command(epilog='Example: nearveil interests unblock "Acme Ltd" --profile me.nvp')
@click.argument("advertiser")
@_named_profile
def unblock(advertiser: str, path: Path) -> None:
    """Allow a blocked advertiser's ads again."""
    from nearveil.advertising import open_profile

    with open_profile(path, create=False) as profile:
        profile.unblock(advertiser)
    click.echo(f"Unblocked {printable(advertiser)}")


@interests.command(epilog="Example: nearveil interests erase --profile me.nvp")
@_named_profile
def erase(path: Path) -> None:
    """Delete the profile, with its removals, blocks and counts."""
    from nearveil.advertising import erase_profile

    erase_profile(path)
    click.echo(f"Erased {printable(path)}")
