"""`nearveil slot`"""

from pathlib import Path
from urllib.parse import quote

import click


@click.command(epilog="Example: nearveil slot --out public/nearveil")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="A folder that your site serves.",
)
def slot(out: Path) -> None:
    """Write the static files that show private ads on a publisher's pages.

    Host them on the site itself: a broker that served this code could read the profile.
    The first run downloads Pyodide, NumPy and msgspec, which are pinned by hash.
    """
    from nearveil.advertising.slot.bundle import ENTRY, write_slot
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.cli.show.text import printable, size

    with showing_progress() as progress:
        written = write_slot(out, progress=progress)
    total = size(sum(path.stat().st_size for path in written))
    click.echo(
        f"Wrote {len(written)} files, {total}, to {printable(out)}. Add these to your pages, with "
        "your broker's address, beside each page's own tag from `nearveil tag`:",
        err=True,
    )
    folder = quote(out.resolve().name)
    click.echo(f'<script async src="/{folder}/{ENTRY}"></script>')
    click.echo('<nearveil-slot broker="https://ads.example" k="3"></nearveil-slot>')
