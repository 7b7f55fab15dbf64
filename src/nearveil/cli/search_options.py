"""What `search` and `ads` share: the broker to ask, and the rules for hits."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nearveil.search.channel import Transport


def rule_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --where, --distinct and --no-distinct. The command receives `where` and `distinct`."""

    @click.option(
        "--where",
        multiple=True,
        metavar="FIELD=VALUE",
        help="Require a value, or exclude one with FIELD!=VALUE. Repeatable.",
    )
    @click.option("--distinct", metavar="FIELD", help="One hit for each value of this field.")
    @click.option("--no-distinct", is_flag=True, help="Ignore the index's own --distinct.")
    @wraps(command)
    def with_rules(distinct: str | None, no_distinct: bool, **parameters: Any) -> None:
        if distinct and no_distinct:
            raise click.UsageError("give only one of --distinct and --no-distinct")
        command(distinct=distinct or not no_distinct, **parameters)

    return with_rules


def broker_at(place: str) -> "str | Transport":
    """A URL as it is, or a broker in this process for an index file."""
    import nearveil

    if "://" in place:
        return place
    if not Path(place).exists():
        raise click.BadParameter(
            "there is no such file, and a URL starts with http://", param_hint="URL|INDEX"
        )
    return nearveil.Broker(nearveil.Index.open(place))
