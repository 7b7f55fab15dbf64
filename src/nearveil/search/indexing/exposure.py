"""Checks and applies the user's choice of the fields that clients see, and reports the result."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import polars as pl
from msgspec.structs import replace

from nearveil.catalog import Catalog
from nearveil.catalog.codes import code_fields
from nearveil.catalog.fields import Fields
from nearveil.catalog.pictures.addresses import PICTURE
from nearveil.catalog.publishing import ORDINARY, Choice, Published, key_of, publish
from nearveil.catalog.terms.reading import advertiser_fields, date_fields, sells_ads, term_cells
from nearveil.errors import InputError
from nearveil.search.fitting.records import pack
from nearveil.search.fitting.shortening import shortened
from nearveil.search.fitting.source import Recipe
from nearveil.search.indexing.declared import check_flat
from nearveil.search.indexing.report import Report, listed


@dataclass(frozen=True)
class Wanted:
    """The field names in a build's options, as the user spelled them."""

    fields: Sequence[str] | None
    omit: Sequence[str]
    filters: Sequence[str]
    distinct: str | None
    searched: Sequence[str]


def choice_of(wanted: Wanted) -> Choice:
    named = (ORDINARY,) if wanted.fields is None else wanted.fields
    # The manifest lists every value of a filter, so a filter is published in any case.
    return Choice((*named, *wanted.filters), tuple(wanted.omit))


def with_pictures(wanted: Wanted, catalog: Catalog) -> Wanted:
    """Add the picture field to an explicit list of fields, since the user asked for pictures."""
    if wanted.fields is None or PICTURE not in map(key_of, catalog.fields.names):
        return wanted
    return dataclasses.replace(wanted, fields=[*wanted.fields, PICTURE])


def chosen(catalog: Catalog, wanted: Wanted) -> tuple[Choice, Published, list[str]]:
    """Return the choice that the index stores, the fields that it publishes, and notes."""
    choice, omitted = choice_of(wanted), {*map(key_of, wanted.omit)}
    for name in choice.fields:
        if name != ORDINARY and not choice.shows(name):
            option = "--filter or filters=" if name in wanted.filters else "--fields or fields="
            raise InputError(
                f"{option} would publish {name!r:.80}, which --omit or omit= leaves out; "
                "take it out of one of them"
            )
    ids = {"id", key_of(catalog.id_column or "id")}
    if omitted & ids:
        raise InputError("every hit has its id, so that cannot be omitted; choose other ids")
    choice = with_terms(choice, catalog.fields)
    published = publish(catalog.fields, choice)
    _check_known(
        [name for name in (*(wanted.fields or ()), *wanted.omit) if key_of(name) not in ids],
        catalog,
    )
    return choice, published, _notes(catalog, wanted, published)


def with_terms(choice: Choice, fields: Fields) -> Choice:
    """Hide what advertisers pay. Publish an ad's dates, since it is devices that enforce them."""
    cells = pl.DataFrame(term_cells(fields))
    choice = replace(choice, sells_ads=choice.sells_ads or sells_ads(cells))
    if all(map(choice.shows, cells.columns)):
        return choice
    dates = [name for name in date_fields(fields) if not choice.shows(name)]
    choice = replace(choice, fields=(*choice.fields, *dates))
    for name in dates:
        if not choice.shows(name):
            raise InputError(
                f"--omit or omit= leaves out {name!r:.80}, so ads would run outside their dates; "
                "publish it, or if it is no date of an ad, rename it in the catalogue and omit that"
            )
    return choice


def records_of(
    fields: Fields, published: Published, recipe: Recipe
) -> tuple[pl.DataFrame, list[str]]:
    """Return the records frame of these items, and notes on what was left out of them."""
    records = pack(published.fields, recipe.fields, recipe.declared, fields)
    check_flat(records, recipe.declared)
    records, notes = shortened(records, recipe.fields)
    if published.internal:
        notes.append(
            f"left out as internal: {listed(published.internal)}; to publish one, "
            f"build with --fields '{ORDINARY},NAME' or fields=['{ORDINARY}', NAME]"
        )
    return records, notes


def with_fields(report: Report, published: Sequence[Published], is_whole: bool) -> Report:
    """Update the report's lists of fields. `is_whole` means that every item was replaced."""
    shown = [name for one in published for name in one.fields.names]
    hidden = [name for one in published for name in one.left_out]
    new = [name for name in dict.fromkeys(shown) if name not in report.fields]
    codes = code_fields(name for one in published for name in one.values if report.encoder)
    return replace(
        report,
        code_fields=tuple(dict.fromkeys(codes if is_whole else [*report.code_fields, *codes])),
        fields=tuple(dict.fromkeys(shown if is_whole else [*report.fields, *shown])),
        left_out=tuple(dict.fromkeys(hidden if is_whole else [*report.left_out, *hidden])),
        notes=(*report.notes, f"clients now also see {listed(new)}") if new else report.notes,
    )


def _check_known(names: Sequence[str], catalog: Catalog) -> None:
    """Refuse unknown field names, since a typo could publish a secret or drop a wanted field."""
    fields = catalog.fields
    known = {ORDINARY, *map(key_of, fields.names)}
    if any(key_of(name) not in known for name in names):
        known |= publish(fields, Choice(whole=tuple(fields.names))).met
    for name in names:
        if key_of(name) not in known:
            raise InputError(
                f"the catalogue's records have no field {name!r:.80} to publish or omit; "
                f"choose from {listed(fields.names[1:]) or 'none but the id'}"
            )


def _notes(catalog: Catalog, wanted: Wanted, published: Published) -> list[str]:
    """Say what clients can still learn of the fields that are left out."""
    hidden, notes = {*map(key_of, published.left_out)}, []
    searched = [
        name
        for name in (*catalog.text_columns, catalog.tags_column)
        if name and not hidden.isdisjoint(map(key_of, accumulate(name.split("."))))
    ]
    for name in searched:
        if key_of(name) not in map(key_of, wanted.searched):
            raise InputError(
                f"{name!r} is left out, but it would be searched, which shows clients its words; "
                "name what to search with --text or text_columns=, or --tags or tags_column="
            )
    if searched:
        notes.append(
            f"clients can still learn the words of {listed(searched)}, which is searched; "
            "name other columns to search with --text or text_columns="
        )
    if wanted.distinct and key_of(wanted.distinct) in hidden:
        notes.append(
            f"clients can tell which items have the same {wanted.distinct}, but not what it is"
        )
    advertisers = advertiser_fields(pl.DataFrame(term_cells(catalog.fields)))
    if unused := [name for name in advertisers if key_of(name) in hidden]:
        notes.append(f"readers cannot block ads by {listed(unused)}, since that is not published")
    return notes
