"""Turns a `Catalog` into a `Source`, by encoding its text and sampling the user's queries."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.catalog import Catalog, read_queries
from nearveil.catalog.codes import code_fields
from nearveil.catalog.terms.campaigns import shared
from nearveil.catalog.terms.reading import read_terms
from nearveil.core.fingerprints import check_prompts, same_encoder
from nearveil.core.work import Progress
from nearveil.errors import EncoderMismatchError, InputError
from nearveil.search.fitting.calibration import sample_rows
from nearveil.search.fitting.goal import Goal
from nearveil.search.fitting.records import term_columns
from nearveil.search.fitting.source import Recipe, Rows, Source
from nearveil.search.indexing.declared import field_names, range_notes
from nearveil.search.indexing.exposure import Wanted, chosen, records_of
from nearveil.search.indexing.report import Report
from nearveil.search.wire.space import fold_tags, in_order
from nearveil.text import Encoder, EncoderLike, load_encoder
from nearveil.text.builtin import RECIPES


def encoder_for(is_text: bool, model: EncoderLike) -> Encoder | None:
    if not is_text and model is not None:
        raise InputError("the catalogue is not text, so it needs no encoder; leave that out")
    return load_encoder(model) if is_text else None


def encoder_of(fingerprint: str, name: str | None, model: EncoderLike) -> Encoder | None:
    """Load an index's text model if the caller names it or it is built in, or else return None."""
    if model is None:
        built_in = load_encoder(name) if name in RECIPES else None
        return built_in if built_in and built_in.fingerprint == fingerprint else None
    encoder = encoder_for(bool(fingerprint), model)
    encoder = encoder and encoder.suited_to(fingerprint)
    if encoder and not same_encoder(encoder.fingerprint, fingerprint):
        check_prompts(encoder.fingerprint, fingerprint)
        raise EncoderMismatchError(
            f"the index was built with the encoder {name}, and this {encoder.name} is another "
            "model; name the same one with --encoder or encoder="
        )
    return encoder


def missing_encoder(purpose: str) -> EncoderMismatchError:
    return EncoderMismatchError(
        f"the update needs the encoder that built the index, {purpose}; name it with --encoder "
        "or encoder= (`nearveil info` says which it was)"
    )


def source_of(
    catalog: Catalog,
    goal: Goal,
    wanted: Wanted,
    queries: Any,
    encoder: Encoder | None,
    progress: Progress,
    encoding: str | None = None,
) -> tuple[Source, Report]:
    """Return the source, and a report of how the catalogue was read."""
    if encoder and goal.metric == "jaccard":
        raise InputError(
            "jaccard compares sets, and this catalogue is text; "
            "use cosine, or name a column of tags with --tags or tags_column="
        )
    filters = field_names(catalog.fields, wanted.filters)
    choice, published, notes_on_choice = chosen(catalog, wanted)
    recipe = Recipe(
        goal,
        filters,
        field_names(catalog.fields, [wanted.distinct])[0] if wanted.distinct else None,
        encoder.fingerprint if encoder else "",
        catalog.dimension_names,
        tuple(published.fields.frame.columns),
        choice,
    )
    records, notes_on_records = records_of(catalog.fields, published, recipe)
    terms, notes_on_terms = read_terms(term_columns(records), choice.shows)
    kept_terms = shared(terms) if terms.width else None
    notes_on_records += range_notes(records, filters)
    sample = None if queries is None else _sample(queries, catalog, encoder, encoding)
    contents = given_contents(catalog)
    if encoder and catalog.texts is not None:
        contents = encoder.encode(catalog.texts, progress, notes=notes_on_records)
    report = Report(
        id_column=catalog.id_column,
        text_columns=catalog.text_columns,
        vector_column=catalog.vector_column,
        tags_column=catalog.tags_column,
        encoder=encoder.name if encoder else None,
        notes=(*catalog.notes, *notes_on_records, *notes_on_choice, *notes_on_terms),
        fields=tuple(published.fields.names),
        left_out=published.left_out,
        code_fields=code_fields(published.values) if encoder else (),
    )
    return Source(recipe, records, contents, catalog.text_cells, kept_terms, sample), report


def given_contents(catalog: Catalog) -> Rows:
    """Return the vectors or tags of a catalogue's items, or None if they are text."""
    return catalog.vectors if catalog.tags is None else _tag_lists(catalog.tags)


def _sample(source: Any, catalog: Catalog, encoder: Encoder | None, encoding: str | None) -> Rows:
    queries = read_queries(source, prefer_tags=catalog.tags is not None, encoding=encoding)
    if not isinstance(queries, list):
        return queries[sample_rows(queries.shape[0])]
    kept: list[Any] = [queries[row] for row in sample_rows(len(queries))]
    if isinstance(kept[0], dict):
        return np.array([in_order(catalog.dimension_names, query) for query in kept])
    if not isinstance(kept[0], str):
        return _tag_lists(kept)
    if encoder is None:
        raise InputError("the queries are text and the items are not; give query vectors or tags")
    return encoder.encode_queries(kept)


def _tag_lists(sets: Sequence[Collection[str]]) -> pl.Series:
    # Polars parses JSON several times faster than it converts Python's nested lists.
    lists = pl.Series(
        [msgspec.json.encode(sorted(fold_tags(tags))) for tags in sets], dtype=pl.Binary
    )
    return lists.cast(pl.String).str.json_decode(pl.List(pl.String))
