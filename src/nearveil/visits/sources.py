"""Opens paths, folders and data frames as logs, and names the owner of each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import polars as pl

from nearveil.core.home import expanded
from nearveil.errors import InputError
from nearveil.tables.objects import frame_of_pandas
from nearveil.tables.packed import ForeignFileError, PackedFile, reading
from nearveil.tables.workbook import is_workbook
from nearveil.visits.columns import expected_names
from nearveil.visits.formats import open_log
from nearveil.visits.formats.log import Log
from nearveil.visits.formats.snapshot import COMPANIONS
from nearveil.visits.formats.table import open_frame
from nearveil.visits.options import LogOptions
from nearveil.visits.own_browsers import own_histories
from nearveil.visits.people import person_key, tidy_name

OWN_USER = "me"

_ENDINGS = (
    r"(\.(csv|tsv|tab|txt|log|json|jsonl|ndjson|parquet|xlsx|sqlite3?|db|history|places|"
    r"gz|zstd?))+$"
)
# Names that browsers give to everyone's files and folders, and so do not identify the owner.
_STOCK_NAME = (
    r"(browser)?history|verlauf|places|default|profile \d+|profiles|user data|takeout|safari|"
    r"(google.)?chrome|google|chromium|(microsoft.)?edge|microsoft|brave.*|firefox|mozilla|"
    r"\w+\.default.*|library|application support|appdata|local|roaming|snap|common|\..*"
)
_PROFILE_MARKS = {"History": "Preferences", "places.sqlite": "prefs.js"}


@dataclass
class LogSource:
    log: Log
    owner: str
    """The user to give the visits to, if the log names none."""
    file: PackedFile | None = None
    found: bool = False
    """Whether it was found by searching. If such a file is not a log, it is skipped."""
    is_own: bool = False
    """Whether it is the history of one of this account's browsers."""


def open_sources(given: object, options: LogOptions) -> tuple[list[LogSource], list[str]]:
    """Return the opened sources, and a reason for each file that was skipped."""
    items = list(given) if _is_many(given) else [given]  # type: ignore[call-overload]
    paths = [expanded(item) for item in items if isinstance(item, str | os.PathLike)]
    frames = [_lazy(item) for item in items if not isinstance(item, str | os.PathLike)]
    own = own_histories() if options.my_browsers else []
    if options.my_browsers and not own:
        raise InputError(f"found no browser history under {expanded('~')}; give the history's path")
    if not (paths or frames or own):
        raise InputError(
            "there is nothing to read; give the path of a history or a log, or read your own "
            "browsers with --my-browsers or my_browsers=True"
        )

    files: dict[Path, tuple[Path, bool]] = {}
    for path, found in [*((path, True) for path in own), *_files(paths)]:
        first, was_found = files.get(path.resolve(), (path, True))
        files[path.resolve()] = first, found and was_found
    sources, skipped = [], []
    for path, found in files.values():
        try:
            file = _open_file(path, options)
            sources.append(LogSource(open_log(file, options), OWN_USER, file, found, path in own))
        except InputError as error:
            if path in own and isinstance(error.__cause__, OSError):
                skipped.append(
                    f"{path} cannot be opened; on macOS, give the terminal Full Disk Access"
                )
            elif found and not path.stat().st_size:
                skipped.append(f"{path} is empty")
            elif found and isinstance(error, ForeignFileError):
                skipped.append(str(error))
            else:
                raise
    _name_owners([source for source in sources if not source.is_own])
    for number, frame in enumerate(frames, 1):
        name = "data frame" if len(frames) == 1 else f"data frame {number}"
        sources.append(LogSource(open_frame(f"the {name}", frame, options), name))
    for source in sources:
        source.owner = tidy_name(source.owner)
    return sources, skipped


def _open_file(path: Path, options: LogOptions) -> PackedFile:
    # Workbooks and other logs may be read together, and only the workbooks have sheets.
    with reading(path):
        sheet = options.sheet if options.sheet and is_workbook(path) else None
    return PackedFile(path, options.encoding, sheet, expected_names(options))


def _is_many(given: object) -> bool:
    return (
        isinstance(given, Iterable)
        and not isinstance(given, str | bytes)
        and not (isinstance(given, pl.DataFrame) or hasattr(given, "iloc"))
    )


def _lazy(item: object) -> pl.LazyFrame:
    if isinstance(item, pl.DataFrame | pl.LazyFrame):
        return item.lazy()
    if hasattr(item, "iloc") and hasattr(item, "columns"):
        return frame_of_pandas(item).lazy()
    raise InputError(
        f"cannot read visits from this {type(item).__name__}; give a path or a data frame"
    )


def _files(paths: list[Path]) -> Iterator[tuple[Path, bool]]:
    for path in paths:
        if path.is_dir():
            inside = list(_walk(path))
            if not inside:
                raise InputError(f"the folder {path} has no files; give a history or a log")
            yield from ((file, True) for file in inside)
        elif path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the log as a file and give that")
        else:
            yield path, False


def _walk(folder: Path) -> Iterator[Path]:
    with reading(folder):
        entries = sorted(folder.iterdir())
    # A browser's profile also holds passwords and cookies, which we have no reason to open.
    for history, mark in _PROFILE_MARKS.items():
        if folder / history in entries and folder / mark in entries:
            entries = [folder / history]
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith((*COMPANIONS, "-shm")):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _walk(entry)


def _name_owners(sources: list[LogSource]) -> None:
    """Name each owner after the file. Files of the same name also get their folders' names."""
    namesakes: dict[str, list[tuple[LogSource, Path]]] = defaultdict(list)
    for source in sources:
        path = Path(os.path.abspath(source.log.name))  # noqa: PTH100 (a link keeps its own name)
        named = path.with_name(re.sub(_ENDINGS, "", path.name, flags=re.IGNORECASE) or path.name)
        if source.log.is_history:
            telling = (p for p in (named, *named.parents) if p.name and not _is_stock(p.name))
            named = next(telling, named)
        namesakes[person_key(named.name)].append((source, named))
    for group in namesakes.values():
        levels = zip(*(named.parent.parts for _, named in group), strict=False)
        shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
        for source, named in group:
            source.owner = "/".join(named.parts[shared:])


def _is_stock(name: str) -> bool:
    return bool(re.fullmatch(_STOCK_NAME, name, re.IGNORECASE))
