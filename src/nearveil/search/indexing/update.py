"""An update from top to bottom: edit the source, then revise what changed or else build afresh."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as with_parts
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearveil.catalog.upserts import read_upserts
from nearveil.core.work import Work
from nearveil.search.fitting.items import Items, fits
from nearveil.search.fitting.source import Stored, decoding, take
from nearveil.search.indexing.builders import builder_of
from nearveil.search.indexing.create import (
    Parts,
    assemble,
    commission_for,
    manifest_of,
    with_findings,
)
from nearveil.search.indexing.edit import Edit, apply_edit
from nearveil.search.indexing.intake import encoder_of
from nearveil.search.indexing.packing import Slotted, check_nonzeros, pack_records, revise_records
from nearveil.search.indexing.report import Change
from nearveil.search.wire.fetch import FETCH
from nearveil.text import Encoder, EncoderLike

_UNMEASURED = 0.05  # the share of the items that may change before recall is measured again
_RECALL_NOISE = 0.01  # between two measurements of one layout
_LEAST_FILL = 0.5


class _Worn(Exception):
    """The layout should be made afresh, for the reason given."""


def update(
    old: Parts, upsert: Any, ids: Any, delete: Iterable[str | int], model: EncoderLike, work: Work
) -> Parts:
    work.progress("Reading the changes", 0, 1)
    stored, space = _stored(old), old.manifest.space
    encoder = encoder_of(space.encoder, old.report.encoder, model)
    read = old.report
    columns = read.id_column, read.text_columns, read.vector_column, read.tags_column, space.names
    upserts = None if upsert is None else read_upserts(upsert, ids, *columns)
    edit = apply_edit(stored.source, space, upserts, delete, encoder, work.progress)
    work.progress("Reading the changes", 1, 1)

    change = Change(edit.added, edit.replaced, edit.deleted)
    old = with_parts(old, report=replace(old.report, change=change, notes=edit.notes))
    if not edit.deleted and (edit.same_item >= 0).all():
        return old
    try:
        return _revise(old, stored, edit, encoder, work)
    except _Worn as reason:
        report = replace(old.report, change=replace(change, reorganised=str(reason)))
    return assemble(edit.source, report, encoder, work)


def _revise(old: Parts, stored: Stored, edit: Edit, encoder: Encoder | None, work: Work) -> Parts:
    source, space, route = edit.source, old.manifest.space, old.manifest.route
    report, count, wear = old.report, source.records.height, stored.wear
    arrivals = np.flatnonzero(edit.same_vector < 0)
    if not (reviser := builder_of(source.recipe.goal.route).Reviser):
        raise _Worn(f"the {source.recipe.goal.route} route is always built whole")
    if count < _LEAST_FILL * wear.items:
        raise _Worn("under half of the items are left")
    if len(arrivals):
        if not fits(space, contents := take(source.contents, arrivals)):
            raise _Worn("the new items have tags, dimensions or magnitudes that no item had")
        check_nonzeros(Items.place(space, contents))

    successors = _inverse(edit.same_vector, len(stored.slots))
    regrouping = reviser(route, space, source, successors[stored.slots], wear.overflow)
    if not regrouping.admit(arrivals):
        raise _Worn("too many items fitted no cluster")
    # A changed record may have changed what its filters let through.
    altered = int((edit.same_item < 0).sum()) if source.recipe.filters else len(arrivals)
    changes, has_vectors = (
        max(altered, int((successors < 0).sum())),
        old.manifest.records.vectors != "none",
    )
    wear = replace(wear, overflow=regrouping.overflow, unmeasured=wear.unmeasured + changes)
    if wear.unmeasured > _UNMEASURED * count:
        commission = commission_for(source, Items.place(space, source.contents), encoder, work)
        report = with_findings(report, regrouping.measure(commission, has_vectors))
        if report.recall < min(source.recipe.goal.recall, wear.recall - _RECALL_NOISE):
            raise _Worn(f"recall had fallen to {report.recall:.3f}")
        wear = replace(wear, unmeasured=0)
    slots = regrouping.settle()

    slotted = Slotted(source, space, slots, has_vectors)
    old_slots = np.append(_inverse(stored.slots, len(stored.slots)), -1)[edit.same_item[slots]]
    with ThreadPoolExecutor(1) as pool:  # a small change gives each matrix one block
        scan = pool.submit(regrouping.revise, old.matrices, slots, work)
        if (old_slots < 0).mean() > _UNMEASURED:  # packing afresh is then no slower, and tighter
            packed = pack_records(slotted, work)
        else:
            before = old.manifest.records, old.matrices[FETCH], old_slots
            packed = revise_records(slotted, *before)
        records, fetch = packed.prepare(work)
    route, matrices, layout = scan.result()
    manifest = manifest_of(source, space, route, records, slots)
    report, sections = (
        replace(report, items=count, layout=layout),
        Stored(source, slots, wear).sections(),
    )
    return Parts(manifest, matrices | {FETCH: fetch}, report, b"", sections)


def _stored(parts: Parts) -> Stored:
    with decoding():
        stored = Stored.of(parts.source)
        sizes = {len(stored.slots), stored.source.records.height, stored.source.contents.shape[0]}
        if sizes != {parts.manifest.traits.count}:
            raise ValueError("the source does not hold the manifest's items")
    return stored


def _inverse(numbers: Any, count: int) -> Any:
    """Where each of `count` numbers stands in an array, or -1. The array's -1s are skipped."""
    places = np.full(count + 1, -1)
    places[numbers] = np.arange(len(numbers))
    return places[:-1]
