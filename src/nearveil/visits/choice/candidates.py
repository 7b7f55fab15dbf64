"""A table's columns, grouped by what is known of them before any is chosen."""

import re
from collections.abc import Callable, Iterable

from nearveil.errors import InputError
from nearveil.visits.column_names import named_columns
from nearveil.visits.columns import flag_for, flagged_columns
from nearveil.visits.options import LogOptions
from nearveil.visits.sample import Sample

_LOGGER_NAME = (
    r"([\w-]*[-_])?(proxy|prx|squid|fw|firewall|gw|gateway|splunk|syslog|collector|forwarder)"
    r"([-_\d][\w-]*|[-_\d]*(\.|$))"
)
_COLLECTOR_COLUMNS = ("_raw", "_time", "_indextime", "sourcetype", "splunk_server", "@version")


class Candidates:
    """Each column is flagged by the user, has a name that suggests a role, or is unknown."""

    def __init__(self, source: str, sample: Sample, options: LogOptions) -> None:
        self.source, self.sample = source, sample
        self.flagged = flagged_columns(source, sample.columns, options)
        """The column that the user gave for a role, as with --time-column."""
        free = [name for name in sample.columns if name not in self.flagged.values()]
        self.named = named_columns(free)
        """For each role, the other columns whose names suggest it, best first."""
        known = {name for names in self.named.values() for name in names}
        self.unknown = [name for name in free if name not in known]
        """The remaining columns, which only their cells can recommend."""

    def best(self, role: str) -> list[str]:
        """Return the one best column for a role, going by flags and names, or an empty list."""
        if role in self.flagged:
            return [self.flagged[role]]
        return (self.filled(self.named[role]) or self.named[role])[:1]

    def filled(self, columns: Iterable[str]) -> list[str]:
        """Return those of the columns that have at least one value in the sample."""
        return [column for column in columns if self.sample.cells(column)]

    def unknown_except(self, pattern: str) -> list[str]:
        """Return the unknown columns whose names do not contain the pattern."""
        return [name for name in self.unknown if not re.search(pattern, name, re.IGNORECASE)]

    def with_fallbacks(self, first: str, others: Iterable[str]) -> list[str]:
        """Return `first`, and each other column that has values only where `first` has none."""
        apart = (c for c in self.filled(others) if c != first and not self.sample.pairs(first, c))
        return [first, *apart]

    def unanimous(self, role: str, columns: list[str], differ: Callable[[str, str], bool]) -> str:
        """Return the first of the columns, or raise InputError if another differs from it."""
        first, *others = columns
        for other in others:
            if differ(first, other):
                raise InputError(
                    f"{self.source}: either {first[:40]!r} or {other[:40]!r} could be the {role}, "
                    f"and they differ; name one with {flag_for(role)}"
                )
        return first

    def is_logger(self, column: str) -> bool:
        """Return whether a column names the machine that wrote the log, and not a site.

        Splunk and other log collectors add such a column, and call it `host`.
        """
        outer, dot, last = column.rpartition(".")
        siblings = (outer + dot + name for name in _COLLECTOR_COLUMNS)
        is_collected = last == "host" and any(name in self.sample.columns for name in siblings)
        return (is_collected and self.sample.variety(column) < 2) or self.has_logger_names(column)

    def has_logger_names(self, column: str) -> bool:
        """Return whether every value is a name such as `proxy01` or `fw-east`."""
        return self.sample.holds(column, _LOGGER_NAME, share=1)
