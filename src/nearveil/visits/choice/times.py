"""Chooses the column of a table that holds the time, and the one that holds the date."""

import re

from nearveil.visits.choice.candidates import Candidates
from nearveil.visits.column_names import SYSLOG_TIME
from nearveil.visits.sample import COUNTED_TIME, DATE_AND_TIME

_TIME_OF_DAY = r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?$"
_DAY_FRACTION = r"0([.,]\d+)?$"
_DURATION = r"\d{1,4}([.,]\d+)?( ?m?s)?$"
_TIME_WORD = r"time|date|stamp|epoch|(^|\W|_)(ts|at)$"
_NOT_THE_VISIT = r"index|ingest|receiv|export|updat|modif|expir|end|birth|first"
"""Words in the names of columns that hold the time of some other event, such as `ingested_at`."""


def time_columns(table: Candidates) -> dict[str, list[str]]:
    """Return the columns for `time` and `date`. A date column with no other becomes the time."""
    date = table.best("date")
    time = _time(table, date)
    return {"time": time, "date": date} if time else {"time": date}


def _time(table: Candidates, date: list[str]) -> list[str]:
    if "time" in table.flagged:
        return [table.flagged["time"]]
    holds, named = table.sample.holds, table.named["time"]
    # A column called "time" may hold a duration, or a time of day that needs a date beside it.
    for name in table.filled(named):
        if date and holds(name, f"{_TIME_OF_DAY}|{_DAY_FRACTION}", share=1):
            return [name]
        if not holds(name, f"{_TIME_OF_DAY}|{_DURATION}", share=1):
            return [name]
    # A column called "date" may hold the whole time.
    if date and ("date" in table.flagged or holds(date[0], f"{DATE_AND_TIME}|{COUNTED_TIME}")):
        return [] if table.filled(named) else named[:1]
    if found := _time_by_cells(table) or named[:1]:
        return found
    clocks = [name for name in table.unknown if date and holds(name, r"\d\d?:\d\d:\d\d$")]
    return clocks if len(clocks) == 1 else []


def _time_by_cells(table: Candidates) -> list[str]:
    """Find times in a column of an unknown name. The time in a syslog prefix is a last resort."""
    sample = table.sample

    def differ(first: str, second: str) -> bool:
        return any(a != b for a, b in sample.pairs(first, second))

    times = [
        name
        for name in table.unknown_except(_NOT_THE_VISIT)
        if sample.holds(name, DATE_AND_TIME)
        or (re.search(_TIME_WORD, name, re.IGNORECASE) and sample.holds(name, COUNTED_TIME))
    ]
    own = [name for name in times if name != SYSLOG_TIME]
    return [table.unanimous("time", own, differ)] if own else times
