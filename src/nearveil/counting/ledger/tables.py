"""The ledger's figures as tables and sentences, for a terminal or a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from nearveil import limits
from nearveil.counting.ledger.money import places, written
from nearveil.counting.ledger.outcomes import Outcome
from nearveil.counting.ledger.statement import Line, Selection, sums
from nearveil.reports.pictures import label
from nearveil.reports.tables import ResultTable

MOST_ROWS = 200
_LONGEST_TITLE = 40
_ALWAYS_SHOWN = Outcome.COUNTED, Outcome.BLANK, Outcome.REPEATED, Outcome.FORGED, Outcome.UNKNOWN


def names_of(lines: Sequence[Line]) -> list[str]:
    """Return a label for each line. It names the campaign and advertiser if they changed."""
    payers = [(line.names.get("campaign"), line.names.get("advertiser")) for line in lines]
    payers_of_ad = defaultdict(set)
    for line, own in zip(lines, payers, strict=True):
        payers_of_ad[line.names.get("ad")].add(own)
    names = []
    for line, own in zip(lines, payers, strict=True):
        has_moved = "ad" in line.names and len(payers_of_ad[line.names["ad"]]) > 1 and any(own)
        names.append(_name_of(line) + f" ({', '.join(filter(None, own))})" * has_moved)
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


def amount_due(line: Line, *, with_currency: bool = True) -> str:
    return f"{line.due:,f} {(line.currency or '') * with_currency}".strip()


def bid_of(line: Line) -> str:
    """Return an ad's bid, such as "0.40 CPC". A total has none."""
    if "bid" not in line.names:
        return ""
    bid = line.names["bid"]
    return "none" if bid is None else f"{written(bid)} {line.names['bid_type'].upper()}"


def click_rate(line: Line) -> str:
    return "-" if line.click_rate is None else f"{line.click_rate:.2%}"


def spend_table(by: str, lines: Sequence[Line], most: int = MOST_ROWS) -> ResultTable:
    """Return a table of the lines and their total.

    Lines after the first `most` share one row, so the rows add up. Days all keep their own rows.
    """
    named = list(zip(names_of(lines), lines, strict=True))[: None if by == "day" else most]
    named += [("All others", line) for line in sums(lines[len(named) :])]
    named += [("Total", line) for line in sums(lines)]
    shown = [line for _, line in named]
    exact = ["spend", "unbilled"] if any(line.unbilled for line in lines) else ["spend"]
    digits = max((places(getattr(line, name)) for line in shown for name in exact), default=2)
    # A single currency is named once, in the title.
    currencies = {line.currency for line in lines}
    unit = (
        f", with amounts in {only}" if len(currencies) == 1 and (only := currencies.pop()) else ""
    )
    columns = {by.capitalize(): [name for name, _ in named]}
    if by == "ad":
        columns["Bid"] = [bid_of(line) for line in shown]
    columns["Impressions"] = [f"{line.impressions:,}" for line in shown]
    columns["Clicks"] = [f"{line.clicks:,}" for line in shown]
    columns["Click rate"] = [click_rate(line) for line in shown]
    for name in exact:
        columns[name.capitalize()] = [
            amount(getattr(line, name), None if unit else line.currency, digits) for line in shown
        ]
    if by == "advertiser":
        columns["Due"] = [amount_due(line, with_currency=not unit) for line in shown]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return ResultTable(f"By {by}{unit}", list(columns), rows)


def due_note(advertisers: Sequence[Line]) -> str:
    """Return a sentence that says what the advertisers on these lines owe."""
    owing = [line for line in advertisers if line.due]
    if not owing:
        return "Nothing is due."
    names = {line.names["advertiser"] for line in owing}
    who = f"{len(names):,} advertisers" if len(names) > 1 else names.pop()
    total = " and ".join(map(amount_due, sums(owing)))
    how = ""
    if any(line.due != line.spend for line in advertisers):
        how = ", with each total rounded down" if len(advertisers) > 1 else ", rounded down"
    return f"The amount due{f' from {who}' if who else ''} is {total}{how}."


def filter_note(selection: Selection) -> str | None:
    """Return a sentence that says which part of the ledger a report covers, unless it is all."""
    since, until = selection.since, selection.until
    parts = [
        f"the {by} {name}"
        for by in ("advertiser", "campaign", "publisher")
        if (name := getattr(selection, by))
    ]
    ends = [f"{word} {long_date(day)}" for word, day in (("from", since), ("up to", until)) if day]
    if ends:
        parts.append(long_date(since) if since and since == until else f"the days {' '.join(ends)}")
    return f"This report covers only {', and only '.join(parts)}." if parts else None


def long_date(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def shown_outcomes(publishers: Sequence[Mapping[str, Any]]) -> list[Outcome]:
    return [o for o in Outcome if o in _ALWAYS_SHOWN or any(p[o] for p in publishers)]


def outcome_table(publishers: Sequence[Mapping[str, Any]]) -> ResultTable:
    columns = shown_outcomes(publishers)
    rows = [
        [p["publisher"] + " (revoked)" * p["revoked"], *(f"{p[o]:,}" for o in columns)]
        for p in publishers
    ]
    return ResultTable("Reports received", ["Publisher", *map(str.capitalize, columns)], rows)


def outcome_notes(publishers: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a note on anything in the outcomes that the operator may need to act on."""
    notes = {
        "waiting": "Unknown reports from a version of the index that the ledger has not loaded: "
        f"{{:,}}. They are billed if it loads that version within {limits.LEDGER_DAYS} days.",
        Outcome.ESTIMATED: "Reports from a version of the index that came and went while the "
        "ledger was down: {:,}. Each pays the lower of its ad's bids before and after.",
    }
    counts = {name: sum(publisher[name] for publisher in publishers) for name in notes}
    told = [note.format(counts[name]) for name, note in notes.items() if counts[name]]
    if silent := [p["publisher"] for p in publishers if not (p["last_batch"] or p["revoked"])]:
        told.append(
            f"No batch has come yet from {', '.join(silent)}. A relay sends only full batches, of "
            f"{limits.USUAL_BATCH:,} reports by default. The publisher can see how many are "
            "waiting with `nearveil relay --status`."
        )
    return told
