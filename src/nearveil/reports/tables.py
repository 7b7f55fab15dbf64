"""Results as tables of text, for a terminal or a page, and as CSV."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from nearveil.core.files import replacing
from nearveil.identity.bags import Per
from nearveil.identity.metrics import Estimate
from nearveil.identity.protocol import Probes, Split, probe_name
from nearveil.visits.export import FORMULA_START


@dataclass(frozen=True)
class ResultTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first cell names the row, and the others are figures."""


def percent(rate: float) -> str:
    if 0 < rate < 0.001:
        return f"{100 * rate:.3f}"
    return f"{100 * rate:.1f}".replace("100.0", "100")


def with_interval(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({percent(estimate.low)}-{percent(estimate.high)})"


def estimate_fields(**estimates: Estimate) -> dict[str, float]:
    """Each estimate as three flat fields, such as top1, top1_low and top1_high."""
    return {
        name + ending: number
        for name, estimate in estimates.items()
        for ending, number in zip(("", "_low", "_high"), estimate, strict=True)
    }


def split_facts(split: Split, probes: Mapping[Per, Probes]) -> list[tuple[str, str]]:
    day = split.first_later_day
    users = f"{len(split.users):,}"
    if split.left_out:
        cause = f"no visit before {day}" if day else "visits on only one day"
        users += f", leaving out {split.left_out:,} with {cause}"
    sides = f"{len(split.earlier):,} visits enrolled, {len(split.later):,} held back"
    facts = [
        ("Users", users),
        ("Split", f"{sides} from {day}" if day else f"{sides}, user by user"),
    ]
    for per, some in probes.items():
        if len(some) < some.available:
            kept = f"{len(some):,} of {some.available:,} probes"
            facts.append(("Sampled", f"{kept} of {probe_name(per).lower()}"))
    return facts


def split_fields(split: Split) -> dict[str, Any]:
    return {
        "users": len(split.users),
        "users_left_out": split.left_out,
        "earlier_visits": len(split.earlier),
        "later_visits": len(split.later),
        "first_later_day": split.first_later_day and split.first_later_day.isoformat(),
    }


def user_fields(split: Split, probes: Probes, top1: Iterable[float]) -> list[dict[str, Any]]:
    """A record for each user who has a probe."""
    return [
        {"user": split.users[owner], "probes": count, "top1": float(rate)}
        for (owner, count), rate in zip(probes.counts.items(), top1, strict=True)
    ]


def write_csv(
    records: Sequence[Mapping[str, Any]], path: Path, header: Sequence[str] | None = None
) -> None:
    """Replace `path` with a file that only its owner can read, and that holds no formula."""
    table = pl.DataFrame(records, header, infer_schema_length=None)
    table = table.with_columns(pl.selectors.string().str.replace(FORMULA_START, "'$0"))
    with replacing(path, private=True) as file:
        table.write_csv(file, include_bom=True, quote_style="non_numeric")
