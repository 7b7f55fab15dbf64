"""The steps of an update: edit the source, then revise the changed parts or else rebuild."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from dataclasses import replace as with_parts
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearveil.catalog.patches import read_patch
from nearveil.catalog.pictures.addresses import PICTURE
from nearveil.catalog.pictures.attaching import Pictures
from nearveil.catalog.pictures.choice import chosen_places
from nearveil.catalog.sources import TextForm
from nearveil.catalog.terms.campaigns import count_halted
from nearveil.catalog.upserts import Columns, read_upserts
from nearveil.core.work import Work
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import QUERIES, sample_rows
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.goal import LARGE_VECTORS
from nearveil.search.fitting.items import Items, fits
from nearveil.search.fitting.promise import own_trial, promised
from nearveil.search.fitting.records import unpack
from nearveil.search.fitting.source import Source, Stored, Tally, Wear, decoding, take
from nearveil.search.indexing.builders import builder_of
from nearveil.search.indexing.create import (
    Parts,
    assemble,
    commission_for,
    manifest_of,
    scatters_of,
    with_findings,
    words_of,
)
from nearveil.search.indexing.edit import Changes, Edit, apply_edit
from nearveil.search.indexing.exposure import with_fields
from nearveil.search.indexing.intake import encoder_of, missing_encoder
from nearveil.search.indexing.packing import (
    Packed,
    Packer,
    Slotted,
    check_nonzeros,
    pack_records,
    revise_records,
)
from nearveil.search.indexing.report import Change, Report
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.fetch import FETCH
from nearveil.search.wire.messages import WORDS
from nearveil.search.wire.space import Space
from nearveil.search.words.postings import Words
from nearveil.search.words.tally import is_same_tally, revised_tally
from nearveil.text import Encoder, EncoderLike

_UNMEASURED = 0.05  # the share of the items that may change before recall is measured again
_COPY_WEIGHT = 2  # further changes that a near-copy counts as, since it costs so much recall
_RECALL_NOISE = 0.01  # between two measurements of one layout
_SCATTER_SLACK = 1.2
_FEW_CLUSTERS = 3  # any search can probe so many
_LEAST_FILL = 0.5
_SPLIT_SHARE = 0.03  # of the columns of records
_NOT_MEASURED = (
    "recall should be measured again, which needs the encoder; "
    "give --encoder or encoder= with the next change"
)


class _Worn(Exception):
    """Raised when the index must be rebuilt. The message gives the reason."""


@dataclass(frozen=True)
class Request:
    """The arguments of `Index.updated`."""

    upsert: Any
    delete: Iterable[str | int]
    sync: Any
    patch: Any
    max_deleted: float | None
    ids: Any
    form: TextForm
    pictures: bool | None
    pictures_from: Sequence[str]


def update(old: Parts, request: Request, model: EncoderLike, work: Work) -> Parts:
    work.progress("Reading the changes", 0, 1)
    stored, space = _stored(old), old.manifest.space
    encoder = encoder_of(space.encoder, old.report.encoder, model)
    pictures = _pictures(request, old.report, stored.source, work)
    changes = _read(request, old.report, space.names, pictures)
    edit = apply_edit(stored.source, space, changes, encoder, work.progress)
    work.progress("Reading the changes", 1, 1)

    change = Change(edit.added, edit.replaced, edit.deleted)
    report = replace(old.report, change=change, notes=edit.notes, pictures=pictures.places)
    old = with_parts(old, report=with_fields(report, edit.published, request.sync is not None))
    if not edit.deleted and (edit.same_item >= 0).all():
        return old
    try:
        return _revise(old, stored, edit, encoder, work)
    except _Worn as reason:
        if not _can_measure(edit.source, encoder):
            raise missing_encoder(f"to build it afresh, since {reason}") from None
        report = replace(old.report, change=replace(change, reorganised=str(reason)))
    return assemble(edit.source, report, encoder, work)


def _pictures(request: Request, built: Report, source: Source, work: Work) -> Pictures:
    places = chosen_places(request.pictures, request.pictures_from, built.pictures)
    is_shown = source.recipe.published.shows(PICTURE)
    if places is not None and not is_shown:
        raise InputError(
            "the index leaves pictures out of its records; build it afresh with --pictures "
            "or pictures=True, or update it with --no-pictures or pictures=False"
        )

    def earlier(ids: list[str]) -> dict[str, dict[str, Any]]:
        rows = source.records.filter(source.records["id"].cast(str).is_in(ids))["id", "record"]
        return {str(key): unpack(record, source.recipe.fields) for key, record in rows.iter_rows()}

    return Pictures(places, request.pictures is False or not is_shown, work.progress, earlier)


def _read(
    request: Request, built: Report, dimensions: Sequence[str], pictures: Pictures
) -> Changes:
    is_sync, ids = request.sync is not None, request.ids
    if is_sync and request.upsert is not None:
        raise InputError("a feed to sync is the whole catalogue; leave out --upsert or upsert=")
    columns = Columns(
        built.id_column, built.text_columns, built.vector_column, built.tags_column, dimensions
    )
    upserts = patch = None
    if (whole := request.sync if is_sync else request.upsert) is not None:
        upserts, ids = read_upserts(whole, ids, columns, request.form), None
        upserts = pictures.attached(upserts, whole)
    if request.patch is not None:
        patch = read_patch(
            request.patch, ids, columns, [*built.fields, *built.left_out], request.form
        )
        patch = pictures.attached(patch, request.patch, is_patch=True)
    return Changes(request.delete, upserts, patch, is_sync, request.max_deleted)


def _revise(old: Parts, stored: Stored, edit: Edit, encoder: Encoder | None, work: Work) -> Parts:
    """Change only the parts of the index that the edit touches, or raise `_Worn`."""
    source, space, route = edit.source, old.manifest.space, old.manifest.route
    report, count, wear = old.report, source.records.height, stored.wear
    arrivals = np.flatnonzero(edit.same_vector < 0)
    _check_revisable(source, space, arrivals, wear, can_measure := _can_measure(source, encoder))
    successors = _inverse(edit.same_vector, len(stored.slots))
    reviser = builder_of(source.recipe.goal.route).Reviser
    regrouping = reviser(route, space, source, successors[stored.slots], wear.overflow)
    if not regrouping.admit(arrivals):
        raise _Worn("too many items fitted no cluster")
    slots, has_vectors = regrouping.settle(), old.manifest.records.vectors != "none"
    slotted = Slotted(source, space, slots, has_vectors)
    old_slots = np.append(_inverse(stored.slots, len(stored.slots)), -1)[edit.same_item[slots]]
    packed, split = _repacked(slotted, old, old_slots, wear.split_columns, work)

    # Only vectors in the records can tell near-copies apart, and the largest indexes have none.
    affords_vectors = has_vectors or 4 * count * space.width <= LARGE_VECTORS
    copies = regrouping.near_copies(arrivals) if affords_vectors else arrivals[:0]
    changes = max(len(arrivals), int((successors < 0).sum()))
    changes += 0 if has_vectors else _COPY_WEIGHT * len(copies)
    unmeasured, overflow = wear.unmeasured + changes, regrouping.overflow
    wear = replace(wear, overflow=overflow, unmeasured=unmeasured, split_columns=split)
    scatters = scatters_of(source, regrouping.homes())
    is_due = _has_harder_filter(scatters, wear) or unmeasured > _UNMEASURED * count

    @cache
    def rehearsed() -> tuple[Items, Any]:
        items = Items.place(space, source.contents)
        return items, regrouping.rehearsal(items, packed.starts if has_vectors else None)

    if has_vectors and len(copies):
        items, rehearsal = rehearsed()
        # Each is searched many times over, since one draw of the noise may be lucky.
        rows = np.resize(copies[sample_rows(len(copies))], QUERIES)
        regrouping.fetch_enough(rehearsal, own_trial(items, rows))
    if is_due and not can_measure:
        report = replace(report, notes=(*report.notes, _NOT_MEASURED))
    elif is_due:
        items, rehearsal = rehearsed()
        commission = commission_for(source, items, encoder, Packer(source, space, work), work)
        findings = regrouping.measure(rehearsal, commission)
        del commission  # it holds the items too
        _check_recall(findings, report.findings if affords_vectors else (), source, wear)
        report = with_findings(report, findings)
        wear = replace(wear, unmeasured=0, scatters=scatters)
    rehearsed.cache_clear()  # it holds a copy of every vector

    with ThreadPoolExecutor(3) as pool:  # a small change gives each matrix one block
        scan = pool.submit(regrouping.revise, old.matrices, slots, work)
        fetching = pool.submit(packed.prepare, work)
        if tally := stored.tally:
            tally = revised_tally(tally, source, edit.same_item, report.codes, work.progress)
        wording = pool.submit(_reworded, old, stored, tally, slots, work)
        sections = Stored(source, slots, wear, tally).sections()
    records, fetch = fetching.result()
    route, matrices, layout = scan.result()
    words, postings = wording.result()
    manifest = manifest_of(source, space, route, records, words, slots)
    report = replace(report, items=count, layout=layout, halted=count_halted(source.terms))
    return Parts(manifest, matrices | postings | {FETCH: fetch}, report, b"", sections)


def _reworded(
    old: Parts, stored: Stored, tally: Tally | None, slots: Integers, work: Work
) -> tuple[Words | None, dict[str, Matrix]]:
    """Return the postings. The old ones are kept if every slot has the same words as before."""
    in_place = np.array_equal(slots, stored.slots)
    if in_place and tally and stored.tally and is_same_tally(stored.tally, tally):
        return old.manifest.words, {WORDS: old.matrices[WORDS]}
    return words_of(tally, slots, bool(stored.source.recipe.filters), work)


def _check_revisable(
    source: Source, space: Space, arrivals: Integers, wear: Wear, can_measure: bool
) -> None:
    """Raise `_Worn` if the old layout cannot serve the edited source."""
    if not builder_of(source.recipe.goal.route).Reviser:
        raise _Worn(f"the {source.recipe.goal.route} route is always built whole")
    if can_measure and source.records.height < _LEAST_FILL * wear.items:
        raise _Worn("under half of the items are left")
    if len(arrivals):
        if not fits(space, contents := take(source.contents, arrivals)):
            raise _Worn("the new items have tags, dimensions or magnitudes that no item had")
        check_nonzeros(Items.place(space, contents))


def _has_harder_filter(scatters: Sequence[int], wear: Wear) -> bool:
    """Tell whether a filter's items now lie in more clusters than those of any measured filter."""
    pairs = zip_longest(scatters, wear.scatters, fillvalue=0)
    return any(now > max(_SCATTER_SLACK * was, _FEW_CLUSTERS) for now, was in pairs)


def _check_recall(
    findings: Sequence[Finding], before: Sequence[Finding], source: Source, wear: Wear
) -> None:
    """Raise `_Worn` if recall is below its target, and lower than a fresh build would make it."""
    floors = [(promised(findings), min(source.recipe.goal.recall, wear.recall - _RECALL_NOISE))]
    own = [[one for one in some if one.is_own_vector] for some in (findings, before)]
    for now, was in zip(*own, strict=False):
        if was.recall >= (floor := now.target - _RECALL_NOISE):  # so a build can reach it
            floors.append((now, floor))
    for finding, floor in floors:
        if finding.recall < floor:
            raise _Worn(f"recall would have fallen to {finding.recall:.3f} for {finding.searches}")


def _can_measure(source: Source, encoder: Encoder | None) -> bool:
    """Tell whether recall can be measured. Text needs the encoder, or the user's own queries."""
    return encoder is not None or source.texts is None or source.queries is not None


def _repacked(
    slotted: Slotted, old: Parts, old_slots: Integers, split: int, work: Work
) -> tuple[Packed, int]:
    """Return the columns of records, and how many of them updates have added by splitting.

    Every search pays for each column, so after a few splits all the records are packed afresh.
    """
    records = old.manifest.records
    if (old_slots < 0).mean() <= _UNMEASURED:  # past that, packing afresh is no slower
        packed = revise_records(slotted, records, old.matrices[FETCH], old_slots)
        split += len(packed.starts) - len(records.first_slots)
        if split <= _SPLIT_SHARE * len(packed.starts):
            return packed, split
    return pack_records(slotted, work), 0


def _stored(parts: Parts) -> Stored:
    with decoding():
        stored = Stored.of(parts.source)
        sizes = {len(stored.slots), stored.source.records.height, stored.source.contents.shape[0]}
        if sizes != {parts.manifest.traits.count}:
            raise ValueError("the source does not hold the manifest's items")
    return stored


def _inverse(numbers: Integers, count: int) -> Integers:
    """Return the position of each number below `count` in the array, or -1 if it is absent."""
    places = np.full(count + 1, -1)
    places[numbers] = np.arange(len(numbers))
    return places[:-1]
