"""Options that commands of several kinds share."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from nearveil.cli.show.text import printable
from nearveil.errors import UnmatchedFilterWarning

Command = Callable[..., None]

ray_option = click.option(
    "--ray",
    metavar="ADDRESS",
    help="Work on the Ray cluster at HOST:PORT, or `auto`. This machine must be one of its nodes.",
)
"""The command receives `ray: str | None`."""

encoding_option = click.option(
    "--encoding", metavar="NAME", help="The files' encoding, such as cp1252, if it is not UTF-8."
)


def json_option(
    prints: str = "Print the result as a line of JSON.",
) -> Callable[[Command], Command]:
    """Add --json, with this help. The command receives `as_json: bool`."""
    return click.option("--json", "as_json", is_flag=True, help=prints)


def encoder_options(command: Command) -> Command:
    """Add --encoder and its prompts. The command receives one `encoder` argument."""

    @click.option(
        "--encoder",
        metavar="MODEL",
        help="The name or folder of a text model to use in place of the default.",
    )
    @click.option(
        "--query-prompt",
        metavar="TEXT",
        help="Text to put before each query, such as 'query: ' for E5 models.",
    )
    @click.option(
        "--passage-prompt",
        metavar="TEXT",
        help="Text to put before each item or page that is encoded.",
    )
    @wraps(command)
    def with_encoder(
        encoder: Any, query_prompt: str | None, passage_prompt: str | None, **parameters: Any
    ) -> None:
        if query_prompt is not None or passage_prompt is not None:
            from nearveil.text import load_encoder

            encoder = load_encoder(
                encoder, query_prompt=query_prompt, passage_prompt=passage_prompt
            )
        command(encoder=encoder, **parameters)

    return with_encoder


def rule_options(command: Command) -> Command:
    """Add --where, --distinct and --no-distinct. The command receives `where` and `distinct`."""

    @click.option(
        "--where",
        multiple=True,
        metavar="FIELD=VALUE",
        help="Keep only the items that match, as in brand=Acme, brand!=Acme or 'price<50'. "
        "Repeat it for several rules.",
    )
    @click.option(
        "--distinct", metavar="FIELD", help="Return only the best hit for each value of this field."
    )
    @click.option(
        "--no-distinct",
        is_flag=True,
        help="Allow repeats of the field that the index was built with as --distinct.",
    )
    @wraps(command)
    def with_rules(distinct: str | None, no_distinct: bool, **parameters: Any) -> None:
        if distinct and no_distinct:
            raise click.UsageError("give only one of --distinct and --no-distinct")
        with warnings.catch_warnings(action="always", category=UnmatchedFilterWarning):
            warnings.showwarning = _note
            command(distinct=distinct or not no_distinct, **parameters)

    return with_rules


def _note(message: Warning | str, *origin: Any, **more: Any) -> None:
    click.echo(f"Note: {printable(message)}", err=True)
