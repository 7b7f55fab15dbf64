"""Keep the summary while batches pass, and put what was assumed into words."""

from collections import Counter, defaultdict
from datetime import datetime
from heapq import nsmallest
from zoneinfo import ZoneInfo

from nearveil.errors import InputError
from nearveil.visits.cleaning import Batch
from nearveil.visits.sources import LogSource
from nearveil.visits.summary import Drop, Summary

_HOPELESS_RECORDS = 10_000
_LISTED = 5


class SourceTally:
    """The counts of one source."""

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
                "check that it is whole and has times like 2024-12-31 23:59 "
                "(see --time-column or time_column=)"
            )

    def notes(self) -> list[str]:
        facts, visits = self.facts, self.visits
        addressed = facts["addressed"]
        owned = facts["owned"] and not self.source.log.is_history
        hostless = 0 < self.records == self.dropped[Drop.NO_HOST]
        owner, misaligned = self.source.owner, facts["misaligned"]
        more = self.dropped[Drop.UNREADABLE] - 1
        others = f", nor {more:,} more" if more else ""
        ragged = f"{misaligned:,} records have more or fewer cells than the header names"
        tests = {
            "no user names, so each client address stands for a user": 0 < addressed == visits,
            "where a record has no user name, its client address stands in": 0 < addressed < visits,
            "no hosts, so each path stands in for one": facts["pathed"],
            "found no user column (--user-column or user_column=), "
            f"so every visit is by {owner!r}": owned,
            "no time of day, so every visit is at midnight": visits and not facts["timed"],
            "its zone field is no offset or IANA name, so those times stay as written": facts[
                "unzoned"
            ],
            "its times fall before 2001, which is unlikely unless the log is old; if they count "
            "seconds from 2001, as Safari's do, name their column visit_time": facts["early"],
            f"{ragged}; they were read from the left": misaligned,
            f"cannot read {self._unreadable}{others}": self._unreadable,
            "no records": not self.records,
            "no visits, because no record names a host": hostless,
            "no visits, because no record names a web site": (
                0 < self.records == self.dropped[Drop.NOT_WEB]
            ),
        }
        return [*self.source.log.notes, *(note for note, holds in tests.items() if holds)]


class Tally:
    """Fills in a summary."""

    def __init__(self, timezone: str, most_users: int | None = None) -> None:
        self.summary, self._most_users = Summary(), most_users
        self._zone = ZoneInfo(timezone)
        self._users: set[str] = set()
        self._sources_by_note: dict[str, list[str]] = defaultdict(list)
        self._own: list[str] = []
        self.zoned_visits = 0
        self.others: list[str] = []
        """The first few, in sorted order, of the users who were not chosen."""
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
        """Write the notes. A folder of a thousand files gets a few lines, not a thousand."""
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
