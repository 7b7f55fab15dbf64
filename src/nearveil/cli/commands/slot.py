"""`nearveil slot`"""

import os
from pathlib import Path
from urllib.parse import quote

import click

from nearveil.errors import InputError

# What hosts and site generators call the folder that they serve as "/".
_USUAL_ROOTS = {"_site", "dist", "htdocs", "html", "public", "public_html", "www", "wwwroot"}


@click.command(epilog="Example: nearveil slot --out public/nearveil")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="Where to write the files, inside your site's folder.",
)
@click.option(
    "--root",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help='The folder that your site serves as "/". By default it is guessed from --out.',
)
def slot(out: Path, root: Path | None) -> None:
    """Write the static files that show private ads on a publisher's pages.

    Host them on the site itself, since a broker that served this code could read the profile.
    The first run downloads Pyodide, NumPy and msgspec, which are pinned by hash.
    """
    from nearveil.advertising.slot.bundle import ENTRY, write_slot
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.cli.show.text import printable, size

    root = root or _likely_root(out)
    if not _whole(out).is_relative_to(_whole(root)):
        raise InputError(f"{out} is not inside {root}; give --out a folder that your site serves")
    with showing_progress() as progress:
        written = write_slot(out, progress=progress)
    total = size(sum(path.stat().st_size for path in written))
    click.echo(
        f"Wrote {len(written)} files, {total}, to {printable(out)}.\n"
        f'This assumes that your site serves {printable(_whole(root))} as "/". If not, give '
        "--root.\nRun `nearveil tag` on your pages, and add these with your broker's address:",
        err=True,
    )
    script = quote(os.fsencode((_whole(out) / ENTRY).relative_to(_whole(root)).as_posix()))
    click.echo(f'<script async src="/{script}"></script>')
    click.echo('<nearveil-slot broker="https://ads.example" k="3"></nearveil-slot>')


def _likely_root(out: Path) -> Path:
    """Guess which of `out` and its parent folders the site serves as "/"."""
    out, here = _whole(out), Path.cwd()
    inward = [*reversed(out.parents), out]
    below = [folder for folder in inward if not here.is_relative_to(folder)]
    named = [folder for folder in reversed(below) if folder.name in _USUAL_ROOTS]
    with_home_page = [folder for folder in inward if (folder / "index.html").is_file()]
    first_below = below[:-1] if out.is_relative_to(here) else []
    return (named or with_home_page or first_below or [out.parent])[0]


def _whole(path: Path) -> Path:
    """Return the absolute path. Symlinks are not resolved, since URLs use the link's own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100
