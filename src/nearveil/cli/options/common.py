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
    "--encoding", metavar="NAME", help="The codec of text that is not UTF-8, as in cp1252."
)


def json_option(
    prints: str = "Print the result as a line of JSON.",
) -> Callable[[Command], Command]:
    """Add --json, with this help. The command receives `as_json: bool`."""
    return click.option("--json", "as_json", is_flag=True, help=prints)


def encoder_options(command: Command) -> Command:
    """Add --encoder and its prompts. The command receives `encoder`, as `encoder=` takes it."""

    @click.option("--encoder", metavar="MODEL", help="The text model, if not the default.")
    @click.option("--query-prompt", metavar="TEXT", help="Goes before queries, as E5's 'query: '.")
    @click.option("--passage-prompt", metavar="TEXT", help="Goes before items and pages.")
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
        help="Require a value. Also FIELD!=VALUE, and ranges such as 'price<50'. Repeatable.",
    )
    @click.option("--distinct", metavar="FIELD", help="One hit for each value of this field.")
    @click.option("--no-distinct", is_flag=True, help="Ignore the index's own --distinct.")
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
