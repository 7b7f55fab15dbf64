"""`nearveil generate`"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from nearveil.cli.options.common import json_option
from nearveil.cli.options.study import show_table
from nearveil.core.files import check_output
from nearveil.errors import InputError

_FILE = click.Path(path_type=Path)
_SHARE = click.FloatRange(0, 1)
_DATE = click.DateTime(["%Y-%m-%d"])
_COUNT = click.IntRange(1)
_seed = click.option("--seed", type=click.IntRange(0), default=0, help="The random seed.")


@click.group(epilog="Example: nearveil generate visits --users 20 --out visits.csv")
def generate() -> None:
    """Make a log of invented users, or random profiles to test the baseline methods."""


@generate.command(epilog="Example: nearveil generate visits --users 20 --days 28 --out visits.csv")
@click.option("--out", type=_FILE, required=True, help="Save as .csv, .tsv, .jsonl or .parquet.")
@click.option("--users", type=_COUNT, default=20, help="The number of users.")
@click.option("--days", type=_COUNT, default=28, help="The number of days.")
@click.option("--visits-a-day", type=float, default=50, help="A user's mean visits in a day.")
@click.option(
    "--drift",
    type=_SHARE,
    default=0.01,
    help="The share of a user's favourite sites that change each day.",
)
@click.option("--start", type=_DATE, default="2024-01-01", help="The log's first day.")
@click.option("--takeover", type=_DATE, help="From this day, a stranger uses the first account.")
@_seed
@json_option()
def visits(
    out: Path, start: datetime, takeover: datetime | None, as_json: bool, **options: Any
) -> None:
    """Write a browsing log of invented users, whose habits change slowly."""
    from nearveil.cli.show.terminal import show_facts, showing_progress
    from nearveil.identity.synthetic import SyntheticLog
    from nearveil.visits.export import write_visits

    log = SyntheticLog(
        start=start.date(), takeover=takeover.date() if takeover else None, **options
    )
    sizes = []

    def batches() -> Iterator[Any]:
        done = 0
        for batch in log:
            sizes.append(len(batch))
            done += batch["user"].n_unique()
            progress("Generating visits", done, log.users)
            yield batch

    with showing_progress() as progress:
        write_visits(batches(), "UTC", out)
    if as_json:
        click.echo(json.dumps({"users": log.users, "visits": sum(sizes), "saved": str(out)}))
        return
    show_facts([("Users", f"{log.users:,}"), ("Visits", f"{sum(sizes):,}"), ("Saved", out)])


@generate.command(epilog="Example: nearveil generate profiles --users 20 --noise 0.15 --evaluate")
@click.option("--out", type=_FILE, help="Save the arrays `training` and `testing`, as FILE.npz.")
@click.option("--evaluate", is_flag=True, help="Run the paper's methods on them.")
@click.option("--users", type=_COUNT, default=100, help="The number of users.")
@click.option("--dimensions", type=_COUNT, default=15_625, help="The bits in a profile.")
@click.option("--sparsity", type=_SHARE, default=0.3, help="The share of zeros in training.")
@click.option("--noise", type=_SHARE, default=0.15, help="The share of bits flipped for testing.")
@_seed
@json_option()
def profiles(out: Path | None, evaluate: bool, seed: int, as_json: bool, **options: Any) -> None:
    """Make random binary profiles and noisy copies, as in section 4.4 of Gore's 2014 paper."""
    if not (out or evaluate):
        raise InputError(
            "nothing would be done with the profiles; give --out FILE.npz, --evaluate, or both"
        )
    if out:
        check_output(out, (".npz",))

    import numpy as np

    from nearveil.cli.show.terminal import show_facts, showing_progress
    from nearveil.core.files import replacing
    from nearveil.identity.evaluation import evaluate_profiles
    from nearveil.identity.paper.random_data import profile_measures, random_profiles
    from nearveil.reports.evaluation import describe_profiles, profiles_table

    training, testing = random_profiles(random_state=seed, **options)
    measures = profile_measures(training, testing)
    facts: list[tuple[str, object]] = [
        ("Users", f"{len(training):,}"),
        ("Profiles", describe_profiles(measures)),
    ]
    with showing_progress() as progress:
        results = evaluate_profiles(training, testing, seed, progress) if evaluate else None
    if out:
        with replacing(out) as file:
            np.savez_compressed(file, training=training, testing=testing)
        facts.append(("Saved", out))
    if as_json:
        rates = [
            {"method": method, "top1": found.top1.value, "accuracy": 1 - found.eer.value}
            for method, found in (results or {}).items()
        ]
        made = {"users": len(training), "profiles": measures, "saved": out and str(out)}
        click.echo(json.dumps(made | {"results": rates}))
        return
    show_facts(facts)
    if results:
        show_table(profiles_table(results))
