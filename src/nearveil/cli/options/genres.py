"""The flags that choose a genre set, for every command that gives visits genres.

@click.command()
@genre_options
def command(genre_flags: GenreFlags, ...) -> None:
    genres = genre_flags.load()
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.logs import show_note, with_flags
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.visits.genres import Genres

_CATEGORIES_SHOWN = 12
_FLAGS: dict[str, dict[str, Any]] = {
    "genre_rule": {
        "multiple": True,
        "metavar": "PATTERN=GENRE",
        "help": "A rule on host and path, such as '*navy*=navy' or example.com/jobs=work.",
    },
    "genre_rules": {
        "multiple": True,
        "type": click.Path(path_type=Path),
        "help": "A table of rules, with the columns host, path and genre.",
    },
    "genre_table": {
        "multiple": True,
        "type": click.Path(path_type=Path),
        "help": "A table of domain and genre, or an unpacked UT1 folder.",
    },
    "use_categories": {"is_flag": True, "help": "Take genres from the log's category column."},
    "add_genre": {"multiple": True, "metavar": "NAME", "help": "Keep this category as a genre."},
    "no_builtin_genres": {
        "is_flag": True,
        "help": "Call a host 'other' unless your rules, tables or categories cover it.",
    },
}


@dataclass(frozen=True)
class GenreFlags:
    genre_rule: tuple[str, ...]
    genre_rules: tuple[Path, ...]
    genre_table: tuple[Path, ...]
    use_categories: bool
    add_genre: tuple[str, ...]
    no_builtin_genres: bool

    def load(self, category_column: str | None = None) -> "Genres":
        """Make the genres. Naming a category column, or a category to keep, turns their use on."""
        from nearveil.visits.genres import Genres

        return Genres(
            rules=[*map(_parse_rule, self.genre_rule), *self.genre_rules],
            tables=self.genre_table,
            use_categories=bool(self.use_categories or self.add_genre or category_column),
            extra=self.add_genre,
            builtin=not self.no_builtin_genres,
        )


def genre_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the genre flags. The command receives them as one parameter, `genre_flags`."""

    @wraps(command)
    def with_genres(**parameters: Any) -> None:
        flags = GenreFlags(**{name: parameters.pop(name) for name in _FLAGS})
        command(genre_flags=flags, **parameters)

    return with_flags(with_genres, _FLAGS)


def show_genre_notes(genres: "Genres") -> None:
    """Say on standard error what became of rules and categories, once the visits are read."""
    if unused := genres.unused_rules:
        show_note(
            f"no visit fell to the rules {_some(unused)}; a host must match whole, except at a *"
        )
    if genres.use_categories and not genres.categories:
        show_note("the log has no categories; if it has a column of them, give --category-column")
    taken = genres.categories.items()
    if renamed := [f"{old} as {new}" for old, new in taken if new and new != old.strip().lower()]:
        show_note(f"took the categories {_some(renamed)}; --add-genre keeps one as it is")
    if unmatched := [label for label, genre in taken if genre is None]:
        show_note(
            f"no genre matches the categories {_some(unmatched)}, so hosts decided there; "
            "--add-genre keeps one as it is"
        )


def _parse_rule(text: str) -> dict[str, str]:
    pattern, equals, genre = text.rpartition("=")
    if not equals:
        raise InputError(
            f"--genre-rule {text!r} names no genre; write PATTERN=GENRE, as in '*navy*=navy', "
            "or give a file with --genre-rules"
        )
    return {pattern: genre}


def _some(items: list[str]) -> str:
    more = len(items) - _CATEGORIES_SHOWN
    shown = ", ".join(item[:80] for item in items[:_CATEGORIES_SHOWN])
    return shown + (f" and {more:,} more" if more > 0 else "")
