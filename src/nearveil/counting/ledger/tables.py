"""The ledger's figures as tables for a reader, in a terminal or on a page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from nearveil import limits
from nearveil.counting.ledger.billing import Outcome
from nearveil.counting.ledger.money import places
from nearveil.counting.ledger.statement import Line, sums
from nearveil.reports.pictures import label
from nearveil.reports.tables import ResultTable

_LONGEST_TITLE = 40
_ALWAYS_SHOWN = Outcome.COUNTED, Outcome.BLANK, Outcome.REPEATED, Outcome.FORGED, Outcome.UNKNOWN


def names_of(lines: Sequence[Line]) -> list[str]:
    """What a reader calls each line. An ad that has several lines is named with its payers."""
    counts = Counter(line.names.get("ad") for line in lines)
    names = []
    for line in lines:
        payers = [line.names.get("campaign"), line.names.get("advertiser")]
        is_split = "ad" in line.names and counts[line.names["ad"]] > 1 and any(payers)
        names.append(_name_of(line) + f" ({', '.join(filter(None, payers))})" * is_split)
    return names


def _name_of(line: Line) -> str:
    (by, name), *_ = line.names.items()
    name = f"(no {by})" if name is None else str(name)
    if by == "ad" and line.names["title"] and line.names["title"] != name:
        return f"{name}: {label(line.names['title'], _LONGEST_TITLE)}"
    owner = by == "campaign" and line.names["advertiser"]
    return f"{name} ({owner})" if owner else name


def amount(value: Decimal, currency: str | None, digits: int = 0) -> str:
    return f"{value:,.{digits or places(value)}f} {currency or ''}".strip()


def click_rate(line: Line) -> str:
    return "-" if line.click_rate is None else f"{line.click_rate:.2%}"


def spend_table(by: str, lines: Sequence[Line], most: int | None = None) -> ResultTable:
    """Lines past `most` are gathered into one, so that the rows always add up to the total."""
    named = list(zip(names_of(lines), lines, strict=True))[:most]
    named += [("All others", line) for line in sums(lines[len(named) :])]
    named += [("Total", line) for line in sums(lines)]
    columns = ["spend", "unbilled"] if any(line.unbilled for line in lines) else ["spend"]
    digits = max((places(getattr(line, c)) for _, line in named for c in columns), default=2)
    currencies = {line.currency for line in lines}
    # One currency is named once, in the header.
    unit = f" ({only})" if len(currencies) == 1 and (only := currencies.pop()) else ""
    rows = [
        [
            name,
            f"{line.impressions:,}",
            f"{line.clicks:,}",
            click_rate(line),
            *(amount(getattr(line, c), None if unit else line.currency, digits) for c in columns),
        ]
        for name, line in named
    ]
    header = [by, "impressions", "clicks", "click rate", *columns]
    header = [name.capitalize() + unit * (name in columns) for name in header]
    return ResultTable(f"By {by}", header, rows)


def outcome_table(publishers: Sequence[Mapping[str, Any]]) -> ResultTable:
    columns = [o for o in Outcome if o in _ALWAYS_SHOWN or any(p[o] for p in publishers)]
    rows = [
        [p["publisher"] + " (revoked)" * p["revoked"], *(f"{p[o]:,}" for o in columns)]
        for p in publishers
    ]
    return ResultTable("Reports received", ["Publisher", *map(str.capitalize, columns)], rows)


def outcome_notes(publishers: Sequence[Mapping[str, Any]]) -> list[str]:
    notes = {
        "waiting": "Unknown reports of a version of the index that the ledger has not loaded: "
        f"{{:,}}. They are billed if it loads that version within {limits.LEDGER_DAYS} days.",
        Outcome.ESTIMATED: "Reports of a version that came and went while the ledger was down: "
        "{:,}. Each pays the lower of its ad's bids before and after.",
    }
    counts = {name: sum(publisher[name] for publisher in publishers) for name in notes}
    told = [note.format(counts[name]) for name, note in notes.items() if counts[name]]
    if silent := [p["publisher"] for p in publishers if not (p["last_batch"] or p["revoked"])]:
        told.append(
            f"No batch has come yet from {', '.join(silent)}. A relay holds its reports until "
            f"they fill a batch, of {limits.USUAL_BATCH:,} unless its --batch says otherwise."
        )
    return told
