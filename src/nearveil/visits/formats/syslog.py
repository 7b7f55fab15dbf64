"""Removes syslog's prefix from lines, in the forms of RFC 3164, RFC 5424, rsyslog and journald."""

import re
from collections.abc import Iterator

import polars as pl

from nearveil.tables.packed import PackedFile
from nearveil.visits.years import MONTHS

_PRIORITY = r"(?:[0-9]+ )?<[0-9]{1,3}>"
_MONTH = f"(?:{'|'.join(MONTHS)})"
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"
_BSD = rf"{_MONTH} {{1,2}}[0-9]{{1,2}} (?:[0-9]{{4}} {_CLOCK}|{_CLOCK}(?: [0-9]{{4}})?)"
_ISO = rf"[0-9]{{4}}[-:][0-9]{{2}}[-:][0-9]{{2}}[-T]{_CLOCK}(?:Z|[-+][0-9]{{2}}:?[0-9]{{2}})?"
_STAMP = f"(?:{_BSD}|{_ISO})"
_UNIX = r"1[0-9]{9}(?:\.[0-9]+)?\b"
_HOST = r"[A-Za-z0-9_][A-Za-z0-9_.:-]*"
_TAG = r"[A-Za-z0-9_./()@-]+(?:\[[0-9]+\])?:"
_DATA = r'(?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)'
_PREFIX = (
    rf"^(?:(?:{_PRIORITY})1 (?:{_ISO}|-) [^ ]+ [^ ]+ [^ ]+ [^ ]+ {_DATA} \ufeff?"
    rf"|(?:{_PRIORITY})?{_STAMP} (?:{_HOST} {_TAG} |{_TAG} |{_HOST} )"
    rf"|{_PRIORITY}(?:{_STAMP} )?)"
)
_PREFIX_BYTES = re.compile(_PREFIX.replace(r"\ufeff", "(?:\ufeff)").encode(), re.MULTILINE)


def has_prefixes(lines: list[str]) -> bool:
    first = [line for line in lines[:20] if line.strip()]
    return 2 * sum(bool(re.match(_PREFIX, line[:2000])) for line in first) > len(first)


def message(line: pl.Expr) -> pl.Expr:
    return line.str.replace(_PREFIX, "")


def stamp(line: pl.Expr) -> pl.Expr:
    """Extract the time from each line's prefix."""
    return line.str.extract(rf"^(?:{_PRIORITY}(?:1 )?)?({_STAMP}|{_UNIX})")


class Messages(PackedFile):
    """A view of a syslog file in which the lines have no prefixes."""

    def __init__(self, file: PackedFile) -> None:
        self._file, self.path, self.size = file, file.path, file.size
        self.is_workbook, self.compressed, self.notes = False, file.compressed, ()
        self.head = _PREFIX_BYTES.sub(b"", file.head.removeprefix("\ufeff".encode()))

    def chunks(self, size: int | None = None) -> Iterator[bytes]:
        return self.blocks(size=size)

    def blocks(self, errors: str = "strict", size: int | None = None) -> Iterator[bytes]:
        for block in self._file.blocks(errors, size):
            lines = pl.scan_lines(block).select(message(pl.col("line")).str.join("\n"))
            yield lines.collect().item().encode() + b"\n" * block.endswith(b"\n")
