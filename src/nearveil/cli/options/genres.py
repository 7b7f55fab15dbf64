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
        "help": "Give a genre to a host or path, as in '*navy*=navy' or example.com/jobs=work.",
    },
    "genre_rules": {
        "multiple": True,
        "type": click.Path(path_type=Path),
        "help": "A table of rules, with the columns host, path and genre.",
    },
    "genre_table": {
        "multiple": True,
        "type": click.Path(path_type=Path),
        "help": "A table with the columns domain and genre, or an unpacked folder of UT1 lists.",
    },
    "use_categories": {"is_flag": True, "help": "Take genres from the log's category column."},
    "add_genre": {
        "multiple": True,
        "metavar": "NAME",
        "help": "Keep this category of the log as a genre of its own.",
    },
    "no_builtin_genres": {
        "is_flag": True,
        "help": "Use only your rules, tables and categories. Everything else is 'other'.",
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
        """Make the genres. --category-column and --add-genre each imply --use-categories."""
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
    """Print notes on unused rules and on categories. Call it after reading the visits."""
    if unused := genres.unused_rules:
        show_note(
            f"these rules decided no visit: {_some(unused)}; a pattern must match a whole domain, "
            "so use * for the rest of a name, as in *navy*"
        )
    if genres.use_categories and not genres.categories:
        show_note("the log has no categories; if it has a column of them, give --category-column")
    taken = genres.categories.items()
    if renamed := [f"{old} as {new}" for old, new in taken if new and new != old.strip().lower()]:
        show_note(f"read the categories {_some(renamed)}; to keep one as a genre, give --add-genre")
    if unmatched := [label for label, genre in taken if genre is None]:
        show_note(
            f"no genre matches the categories {_some(unmatched)}, so their visits got the genre "
            "of their host; to keep one as a genre, give --add-genre"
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
