"""Converts an index of format 1, by building a new one from the catalogue that it holds."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as with_parts
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from nearveil.catalog.codes import code_fields
from nearveil.catalog.fields import Fields
from nearveil.catalog.internal import is_ad_money
from nearveil.catalog.publishing import ORDINARY, Choice, publish
from nearveil.catalog.records import text_cells
from nearveil.catalog.terms.campaigns import shared
from nearveil.catalog.terms.columns import candidates
from nearveil.catalog.terms.money import MONEY_NAMES, PRICES
from nearveil.catalog.terms.reading import GROUP_NAMES, read_prices, sells_ads, term_cells
from nearveil.catalog.terms.switches import read_switches
from nearveil.core.blobs import Blob
from nearveil.core.work import Work
from nearveil.errors import InputError
from nearveil.search.fitting.records import pack, term_columns
from nearveil.search.fitting.source import Form, Recipe, Rows, Source, Stored, decoding, unpack_rows
from nearveil.search.indexing.create import Parts, assemble
from nearveil.search.indexing.intake import encoder_of
from nearveil.search.indexing.report import Report, listed
from nearveil.search.storage import Sections
from nearveil.tables import Table, name_key
from nearveil.text import EncoderLike

_TYPED_MISSES = 6  # on a shop's titles, typed queries miss 3 to 6 times what blended items miss
_NO_MODEL = (
    "the index was converted without its text model, so recall was measured on items, against a "
    "higher target; typed queries should get about {recall:g}"
)
_HIDDEN = "records leave out {names}, so that competitors cannot read what advertisers pay"
_INTERNAL = "clients still see {names}, which a new build would leave out as internal"


def migrate(sections: Sections, model: EncoderLike, work: Work) -> Parts:
    """Rebuild with the old options.

    The seeds come from the file, so all replicas get one result.
    """
    with decoding():
        report = msgspec.json.decode(sections["report"].read().data, type=Report)
        source = _source(sections, report)
    codes = code_fields(source.recipe.fields) if source.recipe.encoder else ()
    report = replace(report, change=None, fields=source.recipe.fields, code_fields=codes)
    if hidden := source.recipe.published.omit:
        note = _HIDDEN.format(names=listed(hidden))
        report = replace(report, left_out=hidden, notes=(*report.notes, note))
    source, notes_on_terms = _with_campaigns(source)
    report = replace(report, notes=(*report.notes, *notes_on_terms))
    usual = Choice(sells_ads=source.recipe.published.sells_ads)
    if internal := [name for name in report.fields if not usual.shows(name)]:
        report = replace(report, notes=(*report.notes, _INTERNAL.format(names=listed(internal))))
    goal = source.recipe.goal
    # The seed includes the secret model of a `hilbert` index, so the new model is secret too.
    secret = hashlib.sha256(sections["manifest"].read().data)
    secret.update(sections["model"].read().data)
    work = with_parts(work, origin=secret.digest())

    if source.texts is None or source.queries is not None:
        return assemble(source, report, None, work)
    if encoder := encoder_of(source.recipe.encoder, report.encoder, model):
        return assemble(source, report, encoder, work)

    higher = with_parts(goal, recall=1 - (1 - goal.recall) / _TYPED_MISSES)
    stricter = with_parts(source, recipe=replace(source.recipe, goal=higher))
    parts = assemble(stricter, report, None, work)
    notes = (*report.notes, _NO_MODEL.format(recall=goal.recall))
    return with_parts(
        parts,
        report=replace(parts.report, target_recall=goal.recall, notes=notes),
        source=with_parts(Stored.of(parts.source), source=source).sections(),
    )


def _source(sections: Sections, report: Report) -> Source:
    head = sections["source/recipe"].read().data
    recipe, _, forms = msgspec.json.decode(head, type=tuple[Recipe, Any, dict[str, Form]])
    if recipe.fields:  # no checksum covers the number of a file's format
        raise ValueError("the source is of a later format")

    def table(name: str) -> Rows:
        return unpack_rows(forms[name], sections[f"source/{name}"]) if name in forms else None

    frame = _typed_columns(sections["source/records"])
    fields = Fields(frame)
    choice = Choice(omit=_ad_money(fields, recipe.filters), whole=tuple(frame.columns))
    shown = publish(fields, choice).fields
    recipe = replace(recipe, fields=tuple(shown.frame.columns), published=choice)
    records = pack(shown, recipe.fields, recipe.declared, fields)
    records = records if records["id"].dtype == pl.Int64 else records.cast({"id": pl.String})
    texts = _texts(frame, report) if recipe.encoder else None
    source = Source(recipe, records, table("contents"), texts, table("terms"), table("queries"))
    if source.contents.shape[0] != records.height:
        raise ValueError("the contents do not fit the records")
    return source


def _ad_money(fields: Fields, filters: Sequence[str]) -> tuple[str, ...]:
    """Name the bids and budgets that format 1 published, and that competitors must not read.

    Only terms are named, since the source keeps those apart. Any other field would be lost.
    """
    if not sells_ads(terms := pl.DataFrame(term_cells(fields))):
        return ()
    usual, of_ads = (
        publish(fields, Choice((ORDINARY, *filters), sells_ads=has_ads)).left_out
        for has_ads in (False, True)
    )
    hidden = (name for name in terms.columns if name in of_ads and name not in usual)
    return tuple(filter(is_ad_money, hidden))


def _with_campaigns(source: Source) -> tuple[Source, list[str]]:
    """Read the statuses, budgets and exact bids, which format 1 did not parse.

    A bad value gives a note and no error, since an old index must always open.
    """
    cells, notes = term_columns(source.records), []
    old = {} if source.terms is None else source.terms.to_dict()
    terms = {role: one for role, one in old.items() if role != "bid"}
    terms |= read_switches(cells, cells)
    for role, names in GROUP_NAMES.items():
        if (group := next(candidates(cells, names), None)) is not None:
            terms[role] = group
    frame, has_ads = pl.DataFrame(terms), sells_ads(cells)
    if has_ads:
        try:
            frame = shared(pl.DataFrame(terms | read_prices(cells)))
        except InputError as flaw:
            frame = pl.DataFrame(terms | _bids_alone(cells, old))
            notes.append(f"ads ignore their budgets until the index is built again, since {flaw}")
    published = replace(source.recipe.published, sells_ads=has_ads)
    recipe = replace(source.recipe, published=published)
    return with_parts(source, recipe=recipe, terms=frame if frame.width else None), notes


def _bids_alone(cells: pl.DataFrame, old: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Return the bids from the one column that format 1 used, and so had already checked."""
    names = [name for role in PRICES for name in MONEY_NAMES[role]]
    for column in candidates(cells, names) if "bid" in old else ():
        with suppress(InputError):
            if prices := read_prices(column.to_frame()):
                return prices
    return {}


def _texts(records: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Recover the searched columns from the records, where format 1 renamed some of them."""
    table, texts = Table(records, "the index"), {}
    for name in report.text_columns:
        kept = f"source_{name}" if name in ("id", "score") else name
        kept = "id" if name == report.id_column else kept
        # An upsert may have spelled the name otherwise.
        alike = [other for other in records.columns if name_key(other) == name_key(kept)]
        cells = text_cells(table, sorted(alike, key=lambda other: other != kept))
        texts[name] = cells.select(pl.coalesce(pl.all())).to_series()
    return pl.DataFrame(texts)


def _typed_columns(blob: Blob) -> Rows:
    """Read the records of format 1, which stored a typed column for each field."""
    try:
        return unpack_rows(("frame", "", 0), blob)
    except NotImplementedError:  # PyArrow has no integers of 128 bits
        return pl.read_ipc(blob.read().tobytes())
