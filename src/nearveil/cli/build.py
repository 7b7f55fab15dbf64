"""`nearveil build`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.text import size

if TYPE_CHECKING:
    from nearveil.search.index import Index


@click.command(epilog="Example: nearveil build products.csv --out products.nv")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The index to write.")
@click.option(
    "--metric",
    type=click.Choice(["cosine", "l2", "dot", "jaccard"], case_sensitive=False),
    default="cosine",
    help="What nearest means.",
)
@click.option(
    "--route",
    type=click.Choice(["clusters", "hilbert", "lsh"], case_sensitive=False),
    default="clusters",
    help="How a search finds its candidates.",
)
@click.option("--recall", default=0.9, help="The share of the true best ten to return.")
@click.option("--queries", type=click.Path(path_type=Path), help="Real queries to measure it on.")
@click.option("--id", "id_column", metavar="COLUMN", help="The column of ids.")
@click.option("--text", "text_columns", metavar="COLUMN", multiple=True, help="A column to encode.")
@click.option("--vector", "vector_column", metavar="COLUMN", help="The column of vectors.")
@click.option("--tags", "tags_column", metavar="COLUMN", help="The column of tags.")
@click.option("--encoder", metavar="MODEL", help="A text model's name or folder.")
@click.option("--lists", "--tables", type=int, help="hilbert, lsh: lists or tables.  [default: 10]")
@click.option(
    "--projection",
    type=click.Choice(["pca", "jl", "minhash"], case_sensitive=False),
    help="hilbert: how vectors are shortened.  [default: pca; minhash for jaccard]",
)
@click.option(
    "--dimensions", type=int, help="hilbert: of each curve.  [default: 16; 2 for minhash]"
)
@click.option(
    "--arrangement",
    type=click.Choice(["rotated", "shifted"], case_sensitive=False),
    help="hilbert: how the lists differ.  [default: rotated]",
)
@click.option("--bits", type=int, help="lsh: hyperplanes a table.  [default: 10]")
def build(source: Path, out: Path, **options: Any) -> None:
    """Prepare a catalogue of text, tags or vectors for private search.

    SOURCE is CSV, TSV, JSON Lines, Parquet, a Google Merchant feed, .npy, .fvecs or SciPy's .npz.
    """
    from nearveil.cli.display import show_facts, showing_progress
    from nearveil.search.index import Index
    from nearveil.search.storage import check_destination

    check_destination(out)
    with showing_progress() as progress:
        index = Index.build(source, progress=progress, **options)
        progress("Writing the index", 0, 1)
        index.save(out)
        progress("Writing the index", 1, 1)
    show_facts(_facts(index, out))


def _facts(index: "Index", out: Path) -> Iterator[tuple[str, object]]:
    report, space = index.report, index.manifest.space
    shape = f"{len(space.tags):,} tags" if space.tags else f"{space.dimensions:,} dimensions"
    yield "Items", f"{report.items:,} in {shape}, by {space.metric}"
    yield "Ids", f"column {report.id_column}" if report.id_column else "row numbers from 0"
    if report.encoder:
        yield "Text", f"{', '.join(report.text_columns)}; encoder {report.encoder}"
    if report.vector_column:
        yield "Vectors", f"column {report.vector_column}"
    if report.tags_column:
        yield "Tags", f"column {report.tags_column}"
    yield "Layout", report.layout
    yield "Recall@10", f"{report.recall:.3f}, measured on {report.queries}"
    if report.recall < report.target_recall:
        yield "Warning", f"no layout reached {report.target_recall:g}; this is the best one found"
    yield "Scores", f"95% within {report.score_error:.2%}" if report.score_error else "exact"
    yield "A search", ", ".join(f"{size(index.bytes_per_search(k))} for k = {k}" for k in (3, 10))
    yield "Manifest", f"{size(len(index.manifest_bytes))}, downloaded once"
    yield "On disk", f"{size(out.stat().st_size)} in {out}"
    for note in report.notes:
        yield "Note", note
