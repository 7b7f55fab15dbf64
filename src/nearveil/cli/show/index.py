"""Prints what `build`, `update` and `info` report about an index."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from nearveil.cli.show.terminal import show_facts
from nearveil.cli.show.text import size
from nearveil.search.fitting.finding import Finding
from nearveil.search.indexing.overview import Overview
from nearveil.search.indexing.report import NAMES_SHOWN, Report, listed

if TYPE_CHECKING:
    from nearveil.search.index import Index

Facts = Iterator[tuple[str, object]]

_OWN_NAMES_SHOWN = 256


def as_fields(overview: Overview, path: Path | None) -> dict[str, Any]:
    """Return the facts about an index as --json prints them."""
    manifest = overview.manifest
    return {
        "version": overview.version,
        "items": manifest.traits.count,
        "kind": overview.kind,
        "dimensions": overview.dimensions,
        "metric": manifest.space.metric,
        "route": overview.route,
        "encoder": overview.encoder,
        "encoder_fingerprint": manifest.space.encoder or None,
        "fields": manifest.records.fields,
        "filters": overview.filters,
        "distinct": manifest.traits.distinct,
        "search_bytes": overview.search_bytes(10),
        "round_trips": [{"sent": up, "received": down} for up, down in manifest.round_trips(10)],
        "ads_bytes": overview.ads_bytes(3),
        "manifest_bytes": len(overview.manifest_bytes),
        **({"file_bytes": path.stat().st_size} if path else {}),
        **msgspec.to_builtins(overview.report or {}),
    }


def show_overview(overview: Overview, path: Path | None) -> None:
    report = overview.report
    facts = [*_contents(overview), ("Route", overview.route)]
    if report:
        facts += [*_layout(report), _scores(report)]
    facts += [*_costs(overview, path), ("Version", overview.version)]
    show_facts([*facts, *(_notes(report) if report else ())])


def show_change(index: "Index") -> None:
    report = index.report
    facts: list[tuple[str, object]] = []
    if change := report.change:
        done = f"{change.added:,} added, {change.replaced:,} replaced, {change.deleted:,} deleted"
        facts.append(("Items", f"{report.items:,}: {done}"))
        if change.reorganised:
            facts.append(("Rebuilt", f"because {change.reorganised}"))
    show_facts([*facts, *_layout(report), ("Version", index.version), *_notes(report)])


def _contents(overview: Overview) -> Facts:
    manifest, traits = overview.manifest, overview.manifest.traits
    yield "Items", f"{traits.count:,} in {overview.shape}, by {manifest.space.metric}"
    if overview.report:
        yield from _columns(overview.report)
    elif overview.kind == "text":
        name = overview.encoder or f"of fingerprint {manifest.space.encoder[:12]}"
        yield "Text", f"encoder {name}"
    report, most = overview.report, _OWN_NAMES_SHOWN if overview.report else NAMES_SHOWN
    if fields := (report.fields if report else manifest.records.fields)[1:]:
        yield "Fields", f"{listed(fields, most)}; every client can read these"
    if report and report.left_out:
        yield "Left out", listed(report.left_out, most)
    if overview.filters:
        yield "Filters", listed(overview.filters)
    if traits.distinct:
        yield "Distinct", f"one hit for each {listed([traits.distinct])}"


def _columns(report: Report) -> Facts:
    numbered = "row numbers from 0; name a column with --id to update by it"
    yield "Ids", f"column {report.id_column}" if report.id_column else numbered
    if report.encoder:
        yield "Text", f"{', '.join(report.text_columns)}; encoder {report.encoder}"
    if report.code_fields:
        yield "Codes", f"{listed(report.code_fields)}; a search finds each as a whole"
    if report.vector_column:
        yield "Vectors", f"column {report.vector_column}"
    if report.tags_column:
        yield "Tags", f"column {report.tags_column}"


def _layout(report: Report) -> Facts:
    yield "Layout", report.layout
    findings = [one for one in report.findings if one.is_promised]
    ks, hardest = sorted({one.k for one in findings}), min(findings, key=lambda one: one.recall)
    if len(ks) == 1:
        yield "Recall", f"{report.recall:.3f} for k = {ks[0]} with no filter, on {report.queries}"
    else:
        scope = f"{report.recall:.3f} or more for any k up to {ks[-1]} and any filter"
        yield "Recall", f"{scope}. The hardest is k = {hardest.k}, on {hardest.searches}"
    if eased := [one.recall for one in report.findings if one.is_eased]:
        yield "Few words", f"{min(eased):.3f} recall by meaning alone; exact words find more"
    shortfalls: dict[str, list[Finding]] = defaultdict(list)
    for one in report.findings:
        if one.recall < one.target:
            shortfalls[one.searches].append(one)
    for searches, missed in shortfalls.items():
        got = ", ".join(f"{one.recall:.3f} for k = {one.k}" for one in missed)
        yield "Warning", f"no layout reached {missed[0].target:g} on {searches}; the best has {got}"
    if shortfalls and len(ks) > 1 and any(one.recall >= one.target for one in findings):
        yield (
            "Otherwise",
            f"every kind of search that was measured reaches {report.target_recall:g}",
        )


def _scores(report: Report) -> tuple[str, object]:
    return "Scores", f"95% within {report.score_error:.2%}" if report.score_error else "exact"


def _costs(overview: Overview, path: Path | None) -> Facts:
    yield "A search", ", ".join(f"{size(overview.search_bytes(k))} for k = {k}" for k in (3, 10))
    sent, received = zip(*overview.manifest.round_trips(10), strict=True)
    ways = f"{size(sum(sent))} up and {size(sum(received))} down"
    yield "Round trips", f"{len(sent)}, with {ways} for k = 10"
    if ads := overview.ads_bytes(3):
        yield "Three ads", size(ads)
    yield "Manifest", f"{size(len(overview.manifest_bytes))}, downloaded once"
    if path:
        yield "On disk", f"{size(path.stat().st_size)} in {path}"


def _notes(report: Report) -> Facts:
    if report.halted and report.encoder:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in report.halted.items())
        share = f"{sum(report.halted.values()):,} of {report.items:,}"
        yield "Ads", f"{share} may not run: {reasons}. A search still finds them"
    yield from (("Note", note) for note in report.notes)
