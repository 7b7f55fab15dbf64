"""What `build` and `update` say of an index."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from nearveil.cli.show.terminal import show_facts
from nearveil.cli.show.text import size
from nearveil.search.index import Index


def index_summary(index: Index) -> dict[str, Any]:
    """For --json."""
    sizes = {
        "manifest_bytes": len(index.manifest_bytes),
        "search_bytes": index.bytes_per_search(10),
    }
    return {"version": index.version, **sizes, **msgspec.to_builtins(index.report)}


def show_build(index: Index, out: Path) -> None:
    show_facts([*_contents(index), *_layout(index), *_costs(index, out), *_notes(index)])


def show_change(index: Index) -> None:
    facts: list[tuple[str, object]] = []
    if change := index.report.change:
        done = f"{change.added:,} added, {change.replaced:,} replaced, {change.deleted:,} deleted"
        facts.append(("Items", f"{index.report.items:,}: {done}"))
        if change.reorganised:
            facts.append(("Rebuilt", f"because {change.reorganised}"))
    show_facts([*facts, *_layout(index), ("Version", index.version), *_notes(index)])


def _contents(index: Index) -> Iterator[tuple[str, object]]:
    report, space, traits = index.report, index.manifest.space, index.manifest.traits
    shape = f"{len(space.tags):,} tags" if space.tags else f"{space.dimensions:,} dimensions"
    yield "Items", f"{report.items:,} in {shape}, by {space.metric}"
    yield (
        "Ids",
        f"column {report.id_column}"
        if report.id_column
        else "row numbers from 0; name a column with --id to update by it",
    )
    if report.encoder:
        yield "Text", f"{', '.join(report.text_columns)}; encoder {report.encoder}"
    if report.vector_column:
        yield "Vectors", f"column {report.vector_column}"
    if report.tags_column:
        yield "Tags", f"column {report.tags_column}"
    if filters := [name for name, trait in traits.fields.items() if trait.values]:
        yield "Filters", ", ".join(filters)
    if traits.distinct:
        yield "Distinct", f"one hit for each {traits.distinct}"


def _layout(index: Index) -> Iterator[tuple[str, object]]:
    report = index.report
    yield "Layout", report.layout
    yield "Recall@10", f"{report.recall:.3f}, measured on {report.queries}"
    if report.recall < report.target_recall:
        yield "Warning", f"no layout reached {report.target_recall:g}; this is the best one found"


def _costs(index: Index, out: Path) -> Iterator[tuple[str, object]]:
    error = index.report.score_error
    yield "Scores", f"95% within {error:.2%}" if error else "exact"
    yield "A search", ", ".join(f"{size(index.bytes_per_search(k))} for k = {k}" for k in (3, 10))
    yield "Manifest", f"{size(len(index.manifest_bytes))}, downloaded once"
    yield "On disk", f"{size(out.stat().st_size)} in {out}"


def _notes(index: Index) -> list[tuple[str, object]]:
    return [("Note", note) for note in index.report.notes]
