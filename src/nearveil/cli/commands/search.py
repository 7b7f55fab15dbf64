"""`nearveil search`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil import limits
from nearveil.cli.options.common import encoder_options, encoding_option, json_option, rule_options

if TYPE_CHECKING:
    from nearveil.text import EncoderLike


@click.command(epilog='Example: nearveil search http://127.0.0.1:8400 --text "hiking boots"')
@click.argument("broker", metavar="URL|INDEX")
@click.option("--text", help="Words to search for.")
@click.option("--tags", multiple=True, metavar="TAG,...", help="Tags to search for.")
@click.option("--vectors", type=click.Path(path_type=Path), help="A file of queries, one a row.")
@encoding_option
@click.option("-k", type=click.IntRange(1, limits.HITS), default=3, help="Hits for each query.")
@rule_options
@click.option("--min-score", type=float, metavar="S", help="Leave out hits that score less.")
@click.option("--no-words", is_flag=True, help="Rank a text by its vector alone.")
@encoder_options
@json_option("Print whole records, a line per query.")
def search(
    broker: str,
    text: str | None,
    tags: tuple[str, ...],
    vectors: Path | None,
    encoding: str | None,
    k: int,
    where: tuple[str, ...],
    distinct: str | bool,
    min_score: float | None,
    no_words: bool,
    encoder: "EncoderLike",
    as_json: bool,
) -> None:
    """Find the nearest items, without the broker learning the query or the result."""
    import nearveil

    if (text is not None) + bool(tags) + (vectors is not None) != 1:
        raise click.UsageError("give one of --text, --tags and --vectors")
    queries: Any = [text]
    if tags:
        from nearveil.core.tag_lists import split_tags

        queries = [[str(tag) for given in tags for tag in split_tags(given.strip())]]
    if vectors is not None:
        from nearveil.catalog import read_queries

        queries = read_queries(vectors, encoding=encoding)
    client = nearveil.Client(broker, encoder=encoder)
    results = client.search_each(
        queries, k, where=where, distinct=distinct, min_score=min_score, words=not no_words
    )
    for number, hits in enumerate(results):
        if as_json:
            click.echo(json.dumps({"hits": [hit.as_dict() for hit in hits]}))
        else:
            from nearveil.cli.show.terminal import show_hits

            show_hits(hits, None if vectors is None else f"Query {number}")
