"""`nearveil visits`"""

import json
from pathlib import Path

import click

from nearveil.cli.log_options import Logs, log_options, show_notes
from nearveil.errors import InputError


@click.command(
    epilog="Example: nearveil visits access.log --timezone Europe/Paris --out visits.csv"
)
@click.option(
    "--out", type=click.Path(path_type=Path), help="Save as .csv, .tsv, .jsonl or .parquet."
)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one line of JSON.")
@log_options
def visits(logs: Logs, out: Path | None, as_json: bool) -> None:
    """Read browser histories, logs and tables, and count what is kept and dropped."""
    from nearveil.cli.display import show_facts, showing_progress
    from nearveil.visits.export import SAVED_COLUMNS, write_visits

    with showing_progress() as progress:
        stream = logs.scan(progress, SAVED_COLUMNS if out else ["user"])
        if out is None:
            for _ in stream:
                pass
        elif out.exists() and any(out.samefile(path) for path in stream.paths):
            raise InputError(f"{out} is one of the files being read; give --out another path")
        else:
            write_visits(stream, stream.timezone, out)
    summary = stream.summary
    show_notes(summary)
    if as_json:
        click.echo(json.dumps(summary.as_dict() | {"timezone": stream.timezone}))
        return
    facts = [("Records", f"{summary.records:,}"), ("Visits", f"{summary.visits:,}")]
    facts += [("Dropped", summary.drops() or "none"), ("Users", f"{summary.users:,}")]
    ends = {"First": summary.first, "Last": summary.last}
    facts += [(name, end.isoformat(" ", "seconds")) for name, end in ends.items() if end]
    show_facts([*facts, ("Time zone", stream.timezone), *([("Saved", out)] if out else [])])
