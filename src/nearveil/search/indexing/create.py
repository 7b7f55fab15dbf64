"""The steps of a build: fit a space, sample searches, choose a layout and prepare the matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as with_parts
from typing import cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from nearveil import limits
from nearveil.catalog.records import whole_texts
from nearveil.catalog.terms.campaigns import count_halted
from nearveil.core.work import Work
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import Calibration, blended_queries, typed_queries
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.goal import LARGE_VECTORS, Commission
from nearveil.search.fitting.items import Items
from nearveil.search.fitting.promise import Trial, promised, scatters, trials_of, typed_leeway
from nearveil.search.fitting.source import Source, Stored, Tally, Wear
from nearveil.search.indexing.builders import builder_of
from nearveil.search.indexing.declared import build_traits
from nearveil.search.indexing.packing import Packer, check_nonzeros
from nearveil.search.indexing.report import Report
from nearveil.search.manifest import AnyRoute, Manifest
from nearveil.search.storage import Sections
from nearveil.search.wire import messages
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.fetch import FETCH, Records
from nearveil.search.wire.route import Route
from nearveil.search.wire.space import Space
from nearveil.search.wire.traits import Traits
from nearveil.search.words.layout import build_words
from nearveil.search.words.postings import Words
from nearveil.search.words.tally import tally_of
from nearveil.text import Encoder


@dataclass(frozen=True)
class Parts:
    """The arguments of the constructor of `Index`."""

    manifest: Manifest
    matrices: dict[str, Matrix]
    report: Report
    model: bytes
    source: Sections


def assemble(source: Source, report: Report, encoder: Encoder | None, work: Work) -> Parts:
    """Build an index from a source.

    `report` says how the source was read, and is completed here.
    """
    recipe, goal = source.recipe, source.recipe.goal
    if recipe.encoder and source.contents.nbytes > LARGE_VECTORS:
        # Records will not carry so many vectors, and the scan keeps only 8 bits of each value.
        source = with_parts(source, contents=source.contents.astype(np.float16, copy=False))
    if isinstance(source.contents, pl.Series):
        items = Items.fit_tags(source.contents.to_list(), goal.metric)
    else:
        items = Items.fit(source.contents, goal.metric, encoder=recipe.encoder, names=recipe.names)
    check_nonzeros(items)
    packer = Packer(source, items.space, work)
    commission = commission_for(source, items, encoder, packer, work)

    routed, space = builder_of(goal.route).build(commission), items.space
    records, fetch = packer.pack(routed.slots, has_vectors=routed.score_error is None).prepare(work)
    tally = None
    if source.texts is not None:
        tally = tally_of(source, np.arange(len(items)), report.codes, work.progress)
    words, postings = words_of(tally, routed.slots, bool(recipe.filters), work)
    manifest = manifest_of(source, space, routed.route, records, words, routed.slots)
    report = replace(
        report,
        items=len(items),
        halted=count_halted(source.terms),
        layout=routed.layout,
        target_recall=goal.recall,
        score_error=routed.score_error or 0.0,
        queries=commission.calibration.description,
    )
    report = with_findings(report, routed.findings)
    stored = Stored(
        source,
        routed.slots,
        Wear(len(items), report.recall, scatters=scatters_of(source, routed.homes)),
        tally,
    )
    del items, commission, packer  # before the source is copied
    matrices = routed.matrices | postings | {FETCH: fetch}
    return Parts(manifest, matrices, report, routed.model, stored.sections())


def words_of(
    tally: Tally | None, slots: Integers, is_filtered: bool, work: Work
) -> tuple[Words | None, dict[str, Matrix]]:
    """Return the manifest's description of the postings and their matrix, if the items are text."""
    if tally is None:
        return None, {}
    words, matrix = build_words(tally, slots, is_filtered, work)
    return words, {messages.WORDS: matrix}


def manifest_of(
    source: Source,
    space: Space,
    route: Route,
    records: Records,
    words: Words | None,
    slots: Integers,
) -> Manifest:
    traits = build_traits(source, slots)
    manifest = Manifest(space, cast(AnyRoute, route), records, traits, words=words)
    if (size := len(messages.encode(manifest))) > limits.MANIFEST_BYTES:
        raise InputError(
            f"the manifest would have {size:,} bytes and the limit is {limits.MANIFEST_BYTES:,}; "
            "declare fewer fields with --filter or filters=, or split the catalogue"
        )
    return manifest


def scatters_of(source: Source, homes: Integers | None) -> list[int]:
    """Return how scattered the hardest filter of each size is, given the cluster of each item."""
    if homes is None or not source.recipe.filters:
        return []
    return scatters(build_traits(source, np.arange(len(homes))), homes)


def with_findings(report: Report, findings: Sequence[Finding]) -> Report:
    return replace(report, recall=promised(findings).recall, findings=tuple(findings))


def commission_for(
    source: Source, items: Items, encoder: Encoder | None, packer: Packer, work: Work
) -> Commission:
    goal, expected = source.recipe.goal, _expected_searches(source, items, encoder, work)

    leeway = typed_leeway(len(items)) if encoder and source.queries is None else 1

    def trials(homes: Integers) -> list[Trial]:
        traits = Traits(len(items))
        if source.recipe.declared:
            traits = build_traits(source, np.arange(len(items)))
        return trials_of(items, expected, traits, homes, goal.recall, work.progress, leeway)

    def column_starts(slots: Integers) -> list[int]:
        return packer.pack(slots, has_vectors=True).starts

    return Commission(items, goal, expected, trials, column_starts, work, leeway > 1)


def _expected_searches(
    source: Source, items: Items, encoder: Encoder | None, work: Work
) -> Calibration:
    if source.queries is not None:
        queries, kind = source.queries, "of your queries"
    elif encoder and source.texts is not None:
        queries = encoder.encode_queries(typed_queries(whole_texts(source.texts)))
        kind = "typed queries: the first 1 to 3 words of items"
    else:
        return blended_queries(items, work.progress)
    placed = Items.place(items.space, queries)
    return Calibration(items, placed, f"{len(placed):,} {kind}", work.progress)
