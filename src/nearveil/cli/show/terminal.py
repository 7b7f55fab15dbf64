"""Progress on standard error, tables on standard output."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearveil.cli.show.text import printable
from nearveil.core.work import Progress
from nearveil.search.searcher.session import Hit

_FIELDS_SHOWN = 3
_CELL_CHARACTERS = 120
_LINK = re.compile("https?://|data:")
_ROLES = [
    re.compile(names, re.IGNORECASE)
    for names in (
        "title|^(product.?)?name$|headline",
        "(?<!sale.)price$",
        "^description|^text$|summary",
    )
]


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar for each step on a terminal; elsewhere, a line as each step starts."""
    console = Console(stderr=True)
    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TimeElapsedColumn()
    steps: dict[str, bars.TaskID] = {}
    with bars.Progress(*columns, console=console, disable=not console.is_terminal) as live:

        def report(step: str, done: int, total: int) -> None:
            if step not in steps:
                steps[step] = live.add_task(step)
                if live.disable:
                    console.print(f"{step}...", highlight=False)
            live.update(steps[step], completed=done, total=total)

        yield report


def show_facts(facts: Iterable[tuple[str, object]]) -> None:
    """Print a name and a value on each line."""
    console = Console(soft_wrap=True)
    for name, value in facts:
        console.print(Text.assemble((f"{name:<12}", "bold"), printable(value)))


def show_hits(hits: Sequence[Hit], title: str | None = None) -> None:
    """Print hits with a few of their fields: names and prices first, and no links."""
    if not hits:
        Console().print(f"{title}: no hits" if title else "No hits", highlight=False)
        return
    names = dict.fromkeys(name for hit in hits for name in hit.record)
    readable = [n for n in names if not any(_LINK.match(str(h.record.get(n))) for h in hits)]
    fields = sorted(readable, key=_interest)[:_FIELDS_SHOWN]
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    table.add_column("score", justify="right", no_wrap=True)
    for name in ["id", *fields]:
        table.add_column(_cell(name), overflow="fold")
    for hit in hits:
        table.add_row(
            f"{hit.score:#.4g}".rstrip("."),
            _cell(hit.id),
            *(_cell(hit.record.get(f)) for f in fields),
        )
    Console().print(table)


def _interest(field: str) -> int:
    return next((rank for rank, role in enumerate(_ROLES) if role.search(field)), len(_ROLES))


def _cell(value: object) -> Text:
    text = Text("" if value is None else printable(value))
    text.truncate(_CELL_CHARACTERS, overflow="ellipsis")
    return text
