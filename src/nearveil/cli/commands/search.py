"""The `nearveil search` command."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil import limits
from nearveil.cli.options.common import encoder_options, encoding_option, json_option, rule_options

if TYPE_CHECKING:
    from nearveil.text import EncoderLike


@click.command(epilog='Example: nearveil search http://127.0.0.1:8400 --text "hiking boots"')
@click.argument("broker", metavar="URL|INDEX")
@click.argument("words", metavar="[TEXT]", required=False)
@click.option("--text", help="The text to search for. It may also follow the URL or index.")
@click.option(
    "--tags", multiple=True, metavar="TAG,...", help="The tags to search for, in an index of tags."
)
@click.option(
    "--vectors", type=click.Path(path_type=Path), help="A file with a query vector on each row."
)
@encoding_option
@click.option(
    "-k",
    type=click.IntRange(1, limits.HITS),
    default=3,
    metavar="N",
    help="How many hits to return.",
)
@rule_options
@click.option("--min-score", type=float, metavar="S", help="Leave out hits that score less than S.")
@click.option(
    "--no-words", is_flag=True, help="Rank by the text's meaning alone, and ignore its exact words."
)
@encoder_options
@json_option("Print each query's hits, with all their fields, as a line of JSON.")
def search(
    broker: str,
    words: str | None,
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

    texts = [given for given in (words, text) if given is not None]
    if len(texts) + bool(tags) + (vectors is not None) != 1:
        raise click.UsageError(
            "give one of --text, --tags and --vectors, and put quotes round a text of several words"
        )
    queries: Any = texts
    if tags:
        from nearveil.core.tag_lists import split_tags

        queries = [[str(tag) for given in tags for tag in split_tags(given.strip())]]
    if vectors is not None:
        from nearveil.catalog import read_queries

        queries = read_queries(vectors, encoding=encoding)
    client = nearveil.Client(broker, encoder=encoder)
    rules: Any = {
        "where": where,
        "distinct": distinct,
        "min_score": min_score,
        "words": not no_words,
    }
    results: Iterable[list[nearveil.Hit]] = (
        client.search_each(queries, k, **rules)
        if vectors
        else [client.search(queries[0], k, **rules)]
    )
    for number, hits in enumerate(results):
        if as_json:
            click.echo(json.dumps({"hits": [hit.as_dict() for hit in hits]}))
        else:
            from nearveil.cli.show.terminal import show_hits

            show_hits(hits, None if vectors is None else f"Query {number}")
