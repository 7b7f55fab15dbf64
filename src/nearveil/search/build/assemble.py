"""A build from top to bottom: embed, calibrate, choose a layout, prepare the matrices."""

import os
from typing import Any

import numpy as np

from nearveil.catalog import Catalog, read_queries
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.progress import Progress
from nearveil.search.build.calibration import (
    Calibration,
    blended_queries,
    sample_rows,
    typed_queries,
)
from nearveil.search.build.clusters import build_clusters
from nearveil.search.build.goal import Goal
from nearveil.search.build.hilbert import build_hilbert
from nearveil.search.build.items import Items, tag_vectors
from nearveil.search.build.lsh import build_lsh
from nearveil.search.build.records import (
    build_records,
    check_nonzeros,
    encode_records,
    needs_vectors,
    with_vectors,
)
from nearveil.search.manifest import Manifest
from nearveil.search.records import FETCH
from nearveil.search.report import Report
from nearveil.search.space import Metric
from nearveil.text import Encoder, load_encoder

_BUILDERS = {"clusters": build_clusters, "hilbert": build_hilbert, "lsh": build_lsh}


def assemble(
    catalog: Catalog,
    goal: Goal,
    queries: Any,
    model: str | os.PathLike[str] | None,
    progress: Progress,
) -> tuple[Manifest, dict[str, Matrix], Report, bytes]:
    records = encode_records(catalog.records)
    queries = (
        None if queries is None else read_queries(queries, prefer_tags=catalog.tags is not None)
    )
    items, encoder = _embed(catalog, goal.metric, model, progress)
    check_nonzeros(items)
    calibration = _calibrate(catalog, items, queries, encoder, progress)

    routed = _BUILDERS[goal.route](items, calibration, goal, progress)
    if exact := needs_vectors(items, routed.verdict.score_error):
        records = with_vectors(records, items)
    table, fetch_matrix = build_records(
        [records[item] for item in routed.slots.tolist()],
        catalog.records.columns,
        exact,
        progress,
    )
    report = Report(
        items=len(items),
        id_column=catalog.id_column,
        text_columns=catalog.text_columns,
        vector_column=catalog.vector_column,
        tags_column=catalog.tags_column,
        encoder=encoder.name if encoder else None,
        layout=routed.layout,
        target_recall=goal.recall,
        recall=routed.verdict.recall,
        score_error=0.0 if exact else routed.verdict.score_error,
        queries=calibration.description,
        notes=catalog.notes,
    )
    matrices = routed.matrices | {FETCH: fetch_matrix}
    return Manifest(items.space, routed.route, table), matrices, report, routed.model


def _embed(
    catalog: Catalog, metric: Metric, model: str | os.PathLike[str] | None, progress: Progress
) -> tuple[Items, Encoder | None]:
    if catalog.texts is None:
        if model is not None:
            raise InputError("the catalogue is not text, so it needs no encoder; leave that out")
        if catalog.tags is not None:
            return Items.fit_tags(catalog.tags, metric), None
        return Items.fit(catalog.vectors, metric, names=catalog.dimension_names), None
    if metric == "jaccard":
        raise InputError("jaccard compares sets, and this catalogue is text; use cosine, or --tags")
    encoder = load_encoder(model)
    vectors = encoder.encode(catalog.texts, progress)
    return Items.fit(vectors, metric, encoder=encoder.fingerprint), encoder


def _calibrate(
    catalog: Catalog, items: Items, queries: Any, encoder: Encoder | None, progress: Progress
) -> Calibration:
    if queries is not None:
        kind = "of your queries"
    elif catalog.texts is not None:
        queries, kind = (
            typed_queries(catalog.texts),
            "typed queries: the first 1 to 3 words of items",
        )
    else:
        return blended_queries(items, progress)
    if not isinstance(queries, list):
        vectors = queries[sample_rows(queries.shape[0])]
    else:
        kept = [queries[row] for row in sample_rows(len(queries))]
        if isinstance(kept[0], dict):
            vectors = np.array([items.space.ordered(query) for query in kept])
        elif not isinstance(kept[0], str):
            vectors = tag_vectors(items.space, kept)
        elif encoder is None:
            raise InputError(
                "the queries are text and the items are not; give query vectors or tags"
            )
        else:
            vectors = encoder.encode(kept)
    placed = Items.place(items.space, vectors)
    return Calibration(items, placed, f"{len(placed):,} {kind}", progress)
