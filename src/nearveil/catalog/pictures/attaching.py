"""Give a catalogue's items their pictures, and say in one note how that went.

This happens after the text to search has been chosen, so no picture is ever taken for words.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from nearveil.catalog.fields import ABSENT, Fields
from nearveil.catalog.pictures.addresses import PICTURE, first_address, is_inline, picture_columns
from nearveil.catalog.pictures.choice import PassingError, PictureError, Places
from nearveil.catalog.reading import Catalog
from nearveil.core.work import Progress
from nearveil.tables import name_key
from nearveil.tables.cells import Cells

_REASONS_SHOWN = 8
_ROWS_SAMPLED = 1_000

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Pictures:
    """How one build or update treats pictures."""

    places: Places | None
    """The restricted places that pictures may come from, or None if pictures are off."""
    is_declined: bool
    """Whether the user turned pictures off, so that no note should suggest them."""
    progress: Progress
    earlier: Callable[[list[str]], Mapping[str, Record]] = lambda ids: {}
    """Returns the records that the index already has for some ids."""

    def attached(self, catalog: Catalog, source: object, *, is_patch: bool = False) -> Catalog:
        """Add a `picture` field of small data: URIs. `source` is where the catalogue came from."""
        fields = catalog.fields
        columns = picture_columns(fields.names, catalog.id_column)
        if self.places is None:
            return catalog if self.is_declined else _noted(catalog, _offer(fields, columns))
        cells = [map(first_address, fields.values(name)) for name in columns]
        addresses = [next(filter(None, row), None) for row in zip(*cells, strict=True)]
        if not any(addresses):
            none = "no item names a picture; put their URLs or paths in a column named image_link"
            return catalog if is_patch else _noted(catalog, none)

        from nearveil.catalog.pictures.gathering import gather  # Pillow and urllib3 load slowly.

        wanted = dict.fromkeys(filter(None, addresses))
        found, failures = gather(wanted, _folder_of(source), self.places, self.progress)
        ids = fields.frame["id"].cast(pl.String).to_list()
        # In a patch a null changes nothing, and an empty text clears what no longer belongs.
        pictures = [one and found.get(one, "" if is_patch else None) for one in addresses]
        failed = {row: failures[one] for row, one in enumerate(addresses) if one in failures}
        waiting = [row for row, why in failed.items() if isinstance(why, PassingError)]
        before = self.earlier([ids[row] for row in waiting if not pictures[row]])
        for row in waiting:
            if record := before.get(ids[row]):
                pictures[row] = _kept(record, addresses[row]) or pictures[row]
        catalog = replace(catalog, fields=_with_pictures(fields, columns, pictures))
        return _noted(catalog, _summary(ids, pictures, failed))


def _folder_of(source: object) -> Path | None:
    """Return the folder of a feed's file, or the one folder that holds all its parts, or None."""
    parts: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not isinstance(source, str) and not all(isinstance(one, os.PathLike) for one in parts):
        return None
    folders = {(path if path.is_dir() else path.parent).resolve() for path in map(Path, parts)}
    return folders.pop() if len(folders) == 1 else None


def _kept(record: Record, address: str | None) -> str | None:
    """Return an earlier record's picture, unless that came from another address."""
    named = [first_address(record[name]) for name in picture_columns(record, None)]
    others = [one for one in named if one and not is_inline(one)]
    return next(filter(is_inline, named), None) if address in others or not others else None


def _with_pictures(fields: Fields, columns: Sequence[str], pictures: list[str | None]) -> Fields:
    """Set the `picture` field, and drop the feed's own data: URIs, which may be too large."""
    own = next((name for name in columns if name_key(name) == PICTURE), PICTURE)
    frame, given = fields.frame.to_dict(), dict(fields.given)
    for name in columns:
        values = list(fields.values(name))
        inline = {row for row, cell in enumerate(values) if is_inline(first_address(cell))}
        if inline and name != own:
            rows = [row for row, cell in enumerate(values) if row not in inline and cell != ABSENT]
            given[name] = Cells.of([values[row] for row in rows], rows)
            if name in frame:
                frame[name] = given[name].column(len(values))
    frame[own] = pl.Series(pictures, dtype=pl.String)
    given.pop(own, None)
    return replace(fields, frame=pl.DataFrame(frame), given=given)


def _offer(fields: Fields, columns: Sequence[str]) -> str | None:
    """Return a note that suggests --pictures, if the feed links to pictures."""
    for name in columns:
        for _, cell in zip(range(_ROWS_SAMPLED), fields.values(name), strict=False):
            if (address := first_address(cell)) and not is_inline(address):
                return (
                    f"{name!r} names pictures, which ads show only if they are in the record; "
                    "add --pictures or pictures=True to fetch and shrink them"
                )
    return None


def _summary(
    ids: Sequence[str], pictures: Sequence[str | None], failed: Mapping[int, PictureError]
) -> str:
    summary = f"{sum(map(bool, pictures)):,} of the {len(ids):,} items got a picture"
    if not failed:
        return summary
    by_reason = defaultdict(list)
    for row, failure in failed.items():
        by_reason[str(failure)].append(ids[row])
    commonest = sorted(by_reason.items(), key=lambda pair: -len(pair[1]))[:_REASONS_SHOWN]
    reasons = [f"{len(own):,} {reason} (as for id {own[0]!r:.60})" for reason, own in commonest]
    kept = sum(bool(pictures[row]) for row in failed)
    keeping = f", of which {kept:,} kept an earlier copy" if kept else ""
    return f"{summary}. {len(failed):,} failed{keeping}: {'; '.join(reasons)}"


def _noted(catalog: Catalog, note: str | None) -> Catalog:
    return replace(catalog, notes=(*catalog.notes, note)) if note else catalog
