"""`nearveil update`"""

import json
from pathlib import Path

import click


class _Update(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Spell `--delete A B` as `--delete A --delete B`, since click has no such option."""
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] == ["--delete"] and not word.startswith("-") and len(spelled) > 2:
                spelled.append("--delete")
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@click.command(
    cls=_Update, epilog="Example: nearveil update products.nv --upsert new.csv --delete sku-7 sku-9"
)
@click.argument("path", metavar="INDEX", type=click.Path(path_type=Path))
@click.option(
    "--upsert",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Items to add or replace, with ids.",
)
@click.option("--delete", metavar="ID...", multiple=True, help="The ids of items to remove.")
@click.option("--encoder", metavar="MODEL", help="The text model, if not the default.")
@click.option("--json", "as_json", is_flag=True, help="Print what was done as one line of JSON.")
def update(
    path: Path,
    upsert: tuple[Path, ...],
    delete: tuple[str, ...],
    encoder: str | None,
    as_json: bool,
) -> None:
    """Add, replace and remove items by id. A broker that serves the index follows by itself."""
    from nearveil.cli.display import showing_progress
    from nearveil.cli.index_display import index_summary, show_change
    from nearveil.search.index import Index
    from nearveil.search.storage import writing

    if len(upsert) > 1:
        raise click.UsageError("give --upsert once; join the files, or update once for each")
    if not upsert and not delete:
        raise click.UsageError("give --upsert, --delete or both")
    with writing(path), showing_progress() as progress:
        old = Index.open(path)
        index = old.updated(next(iter(upsert), None), delete, encoder=encoder, progress=progress)
        if index.version != old.version:
            index.save(path, progress=progress)
    if as_json:
        click.echo(json.dumps(index_summary(index)))
    else:
        show_change(index)
