"""Builds the summary as batches are read, with a note for each assumption that was made."""

from collections import Counter, defaultdict
from datetime import datetime
from heapq import nsmallest
from zoneinfo import ZoneInfo

from nearveil.errors import InputError
from nearveil.visits.cleaning import Batch
from nearveil.visits.columns import flag_for
from nearveil.visits.sources import LogSource
from nearveil.visits.summary import Drop, Summary

_HOPELESS_RECORDS = 10_000
_LISTED = 5


class SourceTally:
    """Counts the records, visits and drops of one source."""

    def __init__(self, source: LogSource) -> None:
        self.source = source
        self.records = 0
        self.visits = 0
        self.dropped: Counter[str] = Counter()
        self.facts: Counter[str] = Counter()
        self._unreadable = ""

    def add(self, batch: Batch) -> None:
        if batch.first_unreadable and not self._unreadable:
            place, cause = batch.first_unreadable
            self._unreadable = f"record {self.records + place + 1:,} ({cause})"
        self.records += batch.records
        self.visits += batch.visits.height
        self.dropped += batch.dropped
        self.facts += batch.facts
        if self.records >= _HOPELESS_RECORDS:
            self.refuse_if_unreadable()

    def refuse_if_unreadable(self) -> None:
        if self.records and self.dropped[Drop.UNREADABLE] == self.records:
            raise InputError(
                f"cannot read {self._unreadable} of {self.source.log.name}, nor any other; "
                "check that the file is complete and has times such as 2024-12-31 23:59, "
                f"or name the column of times with {flag_for('time')}"
            )

    def notes(self) -> list[str]:
        facts, visits, records = self.facts, self.visits, self.records
        more = self.dropped[Drop.UNREADABLE] - 1
        notes = [
            (
                0 < facts["addressed"] == visits,
                "it has no user names, so each client address is treated as a user",
            ),
            (
                0 < facts["addressed"] < visits,
                "where a record has no user name, its client address is treated as the user",
            ),
            (facts["pathed"], "where a record has no host, its path is used as the host"),
            (
                facts["owned"] and not self.source.log.is_history,
                f"it has no column of users, so every visit is by {self.source.owner!r}; "
                f"if it does have one, name it with {flag_for('user')}",
            ),
            (visits and not facts["timed"], "it has no time of day, so every visit is at midnight"),
            (
                facts["unzoned"],
                "where its zone field is neither an offset nor an IANA name, times stay as written",
            ),
            (
                facts["early"],
                "its times fall before 2001, which is unlikely unless the log is old; if they "
                "count seconds from 2001, as Safari's do, rename their column to visit_time",
            ),
            (
                facts["misaligned"],
                f"{facts['misaligned']:,} records have more or fewer cells than the header; "
                "their cells were matched to its names from the left",
            ),
            (
                self._unreadable,
                f"cannot read {self._unreadable}" + (f", nor {more:,} more" if more else ""),
            ),
            (not records, "it has no records"),
            (0 < records == self.dropped[Drop.NO_HOST], "none of its records has a host"),
            (0 < records == self.dropped[Drop.NOT_WEB], "none of its records is of a web site"),
        ]
        return [*self.source.log.notes, *(note for applies, note in notes if applies)]


class Tally:
    """Adds up the counts of all the sources in a `Summary`."""

    def __init__(self, timezone: str, most_users: int | None = None) -> None:
        self.summary, self._most_users = Summary(), most_users
        self._zone = ZoneInfo(timezone)
        self._users: set[str] = set()
        self._sources_by_note: dict[str, list[str]] = defaultdict(list)
        self._own: list[str] = []
        self.zoned_visits = 0
        self.others: list[str] = []
        """A few of the users whom --user left out, to list in an error."""
        self.has_nameless = False

    def add(self, batch: Batch, duplicates: int) -> None:
        summary = self.summary
        summary.records += batch.records
        summary.visits += batch.visits.height - duplicates
        dropped = (
            Counter(summary.dropped) + batch.dropped + Counter({Drop.DUPLICATE.value: duplicates})
        )
        summary.dropped = dict(sorted(dropped.items()))
        self.zoned_visits += batch.facts["zoned"]
        if self._most_users is None or len(self._users) < self._most_users:
            self._users.update(batch.users[: self._most_users])
        self.others = nsmallest(_LISTED, {*self.others, *batch.others})
        self.has_nameless |= batch.names_nobody
        summary.users = len(self._users)
        ends = [end for end in (summary.first, summary.last) if end] + [
            end.astimezone(self._zone) if end.tzinfo else end.replace(tzinfo=self._zone)
            for end in batch.ends
        ]
        # Within one zone Python compares wall clocks, which repeat when daylight saving ends.
        summary.first = min(ends, key=datetime.timestamp, default=None)
        summary.last = max(ends, key=datetime.timestamp, default=None)

    def close_source(self, tally: SourceTally) -> None:
        tally.refuse_if_unreadable()
        if tally.source.log.columns:
            self.summary.columns[tally.source.log.name] = tally.source.log.columns
        if tally.source.is_own:
            self._own.append(f"read {tally.source.log.name} (visits: {tally.visits:,})")
        for note in tally.notes():
            self._sources_by_note[note].append(tally.source.log.name)

    def close(self, skipped: list[str], respelled: dict[str, str]) -> None:
        """Write the notes. Files that have the same note share one line."""
        notes = [
            f"{names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}: {note}"
            for note, names in self._sources_by_note.items()
        ]
        for name, user in list(respelled.items())[:1]:
            more = f" and {len(respelled) - 1:,} more" if len(respelled) > 1 else ""
            notes.append(f"names that differ only in case are one user: {name!r} is {user!r}{more}")
        self.summary.notes += self._own + _shortened(notes, 4 * _LISTED, "notes")
        self.summary.notes += _shortened([f"skipped: {why}" for why in skipped], _LISTED, "skipped")


def _shortened(notes: list[str], most: int, what: str) -> list[str]:
    return notes[:most] + ([f"{len(notes) - most:,} more {what}"] if len(notes) > most else [])
