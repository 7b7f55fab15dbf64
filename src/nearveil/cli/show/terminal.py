"""Shows progress on standard error, and tables on standard output."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearveil.cli.show.text import printable
from nearveil.core.work import Progress

if TYPE_CHECKING:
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
        "^heading$",
    )
]


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show a bar for each step on a terminal. Elsewhere, it prints a line as each step starts."""
    from rich import progress as bars  # slow to import, and a search shows no progress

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


def show_hits(hits: Sequence["Hit"], title: str | None = None) -> None:
    """Print hits with up to three fields. Names and prices come first, and links are left out."""
    if not hits:
        Console().print(f"{title}: no hits" if title else "No hits", highlight=False)
        return
    names = dict.fromkeys(
        name for hit in hits for name, value in hit.record.items() if value not in (None, "")
    )
    readable = [n for n in names if not any(_LINK.match(str(h.record.get(n))) for h in hits)]
    if all(str(hit.id).startswith(f"{hit.record.get('source')}#") for hit in hits):
        readable = [name for name in readable if name != "source"]  # a passage's id shows it
    fields = sorted(readable, key=_interest)[:_FIELDS_SHOWN]
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    table.add_column("score", justify="right", no_wrap=True)
    for name in ["id", *fields]:
        table.add_column(_cell(name), overflow="fold")
    best = max(abs(hit.score) for hit in hits)
    for hit in hits:
        table.add_row(
            f"{hit.score:.4f}" if 0.01 <= best <= 1 else f"{hit.score:#.4g}".rstrip("."),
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
