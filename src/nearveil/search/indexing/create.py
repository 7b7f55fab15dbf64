"""A build from top to bottom: fit a space, calibrate, choose a layout, prepare the matrices."""

from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from nearveil import limits
from nearveil.core.work import Work
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import Calibration, blended_queries, typed_queries
from nearveil.search.fitting.items import Items
from nearveil.search.fitting.source import Source, Stored, Wear
from nearveil.search.indexing.declared import build_traits
from nearveil.search.indexing.packing import Slotted, check_nonzeros, needs_vectors, pack_records
from nearveil.search.indexing.report import Report
from nearveil.search.manifest import Manifest, Route
from nearveil.search.routes.clusters.layout import build_clusters
from nearveil.search.routes.hilbert.layout import build_hilbert
from nearveil.search.routes.lsh.layout import build_lsh
from nearveil.search.storage import Sections
from nearveil.search.wire import messages
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.fetch import FETCH, Records
from nearveil.search.wire.space import Space
from nearveil.text import Encoder

_BUILDERS = {"clusters": build_clusters, "hilbert": build_hilbert, "lsh": build_lsh}


@dataclass(frozen=True)
class Parts:
    """Of an index."""

    manifest: Manifest
    matrices: dict[str, Matrix]
    report: Report
    model: bytes
    source: Sections


def assemble(source: Source, report: Report, encoder: Encoder | None, work: Work) -> Parts:
    """Build from nothing but the source. The report says how that was read, and is completed."""
    recipe, goal = source.recipe, source.recipe.goal
    if isinstance(source.contents, pl.Series):
        items = Items.fit_tags(source.contents.to_list(), goal.metric)
    else:
        items = Items.fit(source.contents, goal.metric, encoder=recipe.encoder, names=recipe.names)
    check_nonzeros(items)
    calibration = calibrate(source, items, encoder, work)

    routed = _BUILDERS[goal.route](items, calibration, goal, work)
    exact, space = needs_vectors(items, routed.verdict.score_error), items.space
    records, fetch = pack_records(Slotted(source, space, routed.slots, exact), work).prepare(work)
    manifest = manifest_of(source, space, routed.route, records, routed.slots)
    report = replace(
        report,
        items=len(items),
        layout=routed.layout,
        target_recall=goal.recall,
        recall=routed.verdict.recall,
        score_error=0.0 if exact else routed.verdict.score_error,
        queries=calibration.description,
    )
    stored = Stored(source, routed.slots, Wear(len(items), report.recall))
    del items, calibration  # before the source is copied
    matrices = routed.matrices | {FETCH: fetch}
    return Parts(manifest, matrices, report, routed.model, stored.sections())


def manifest_of(
    source: Source, space: Space, route: Route, records: Records, slots: Integers
) -> Manifest:
    manifest = Manifest(space, route, records, build_traits(source, slots))
    if (size := len(messages.encode(manifest))) > limits.MANIFEST_BYTES:
        raise InputError(
            f"the manifest would have {size:,} bytes and the limit is {limits.MANIFEST_BYTES:,}; "
            "declare fewer fields with --filter or filters=, or split the catalogue"
        )
    return manifest


def calibrate(source: Source, items: Items, encoder: Encoder | None, work: Work) -> Calibration:
    if source.queries is not None:
        queries, kind = source.queries, "of your queries"
    elif encoder and source.openings is not None:
        queries = encoder.encode(typed_queries(source.openings))
        kind = "typed queries: the first 1 to 3 words of items"
    else:
        return blended_queries(items, work.progress)
    placed = Items.place(items.space, queries)
    return Calibration(items, placed, f"{len(placed):,} {kind}", work.progress)
