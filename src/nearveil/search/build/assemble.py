"""A build from top to bottom: embed, calibrate, choose a layout, prepare the matrices."""

import os
from dataclasses import dataclass
from typing import Any, get_args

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
from nearveil.search.build.clusters import choose_layout
from nearveil.search.build.items import Items
from nearveil.search.build.records import build_records, encode_records, with_vectors
from nearveil.search.manifest import Manifest
from nearveil.search.records import FETCH
from nearveil.search.report import Report
from nearveil.search.routes.clusters import RANK
from nearveil.search.space import Metric
from nearveil.text import Encoder, load_encoder

ROUTES = ("clusters",)


@dataclass(frozen=True)
class Goal:
    metric: Metric
    route: str
    recall: float

    def __post_init__(self) -> None:
        for name, choices in ("metric", get_args(Metric)), ("route", ROUTES):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}; choose {', '.join(choices)}")
        if not 0 < self.recall <= 1:
            raise InputError(
                f"recall is {self.recall}; choose a share above 0 and up to 1, like 0.9"
            )


def assemble(
    catalog: Catalog,
    goal: Goal,
    queries: Any,
    model: str | os.PathLike[str] | None,
    progress: Progress,
) -> tuple[Manifest, dict[str, Matrix], Report]:
    records = encode_records(catalog.records)
    queries = None if queries is None else read_queries(queries)
    items, encoder = _embed(catalog, goal.metric, model, progress)
    exact_records = with_vectors(records, items)
    calibration = _calibrate(catalog, items, queries, encoder, progress)

    layout = choose_layout(items, calibration, goal.recall, progress)
    route, rank_matrix = layout.build(progress)
    records = exact_records or records
    table, fetch_matrix = build_records(
        [records[item] for item in layout.slots().tolist()],
        catalog.records.columns,
        exact_records is not None,
        progress,
    )
    report = Report(
        items=len(items),
        id_column=catalog.id_column,
        text_columns=catalog.text_columns,
        vector_column=catalog.vector_column,
        encoder=encoder.name if encoder else None,
        layout=layout.describe(),
        target_recall=goal.recall,
        recall=float(layout.recall),
        queries=calibration.description,
        notes=catalog.notes,
    )
    return Manifest(items.space, route, table), {RANK: rank_matrix, FETCH: fetch_matrix}, report


def _embed(
    catalog: Catalog, metric: Metric, model: str | os.PathLike[str] | None, progress: Progress
) -> tuple[Items, Encoder | None]:
    if catalog.texts is None:
        if model is not None:
            raise InputError("the catalogue holds vectors, so it needs no encoder; leave that out")
        return Items.fit(catalog.vectors, metric, ""), None
    if metric == "jaccard":
        raise InputError("jaccard compares sets, and this catalogue is text; use cosine")
    encoder = load_encoder(model)
    return Items.fit(encoder.encode(catalog.texts, progress), metric, encoder.fingerprint), encoder


def _calibrate(
    catalog: Catalog, items: Items, queries: Any, encoder: Encoder | None, progress: Progress
) -> Calibration:
    if queries is not None:
        kind = "of your queries"
    elif catalog.texts is not None:
        queries, kind = typed_queries(catalog.texts), "typed queries of 2 to 4 words from the items"
    else:
        return blended_queries(items, progress)
    if not isinstance(queries, list):
        vectors = queries[sample_rows(queries.shape[0])]
    elif encoder is None:
        raise InputError("the queries are text and the catalogue holds vectors; give query vectors")
    else:
        vectors = encoder.encode([queries[row] for row in sample_rows(len(queries))])
    placed = Items.place(items.space, vectors)
    return Calibration(items, placed, f"{len(placed):,} {kind}", progress)
