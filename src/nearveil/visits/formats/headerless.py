"""Names the columns of known tables that have no header, and refuses unknown ones."""

import re
from collections.abc import Sequence

from nearveil.tables.packed import ForeignFileError
from nearveil.visits.sample import COUNTED_TIME, DATE_AND_TIME, HOST_NAME, IP_ADDRESS, URL

_START = r'"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",'
_CELL, _IP = r'"[^"]*",', r'"[\da-f.:]*",'
_LAYOUTS = {
    # Cisco Umbrella's DNS and web logs.
    rf'{_START}{_CELL * 2}{_IP * 2}{_CELL}"\d+ \(\w+\)",': (
        "timestamp_utc,user,,internal_ip,,,query_type,,domain,categories"
    ),
    rf'{_START}{_CELL}{_IP * 3}{_CELL}"(ALLOWED|BLOCKED)",': (
        "timestamp_utc,user,internal_ip,,,,,url,,,status_code,,,,,categories"
    ),
}
_KINDS = {
    "time": f"{DATE_AND_TIME}|{COUNTED_TIME}",
    "date": r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}$",
    "time_of_day": r"\d\d?:\d\d:\d\d$",
    "client": IP_ADDRESS,
    "url": URL,
    "host": HOST_NAME,
}


def published_names(head: bytes) -> list[str]:
    """Return the column names if the file has a known layout, or else an empty list."""
    first = head[:4000].decode("utf-8-sig", "replace")
    return next((n.split(",") for start, n in _LAYOUTS.items() if re.match(start, first)), [])


def refuse_a_record(source: str, header: Sequence[str]) -> None:
    """Raise ForeignFileError if a header is really a record, and suggest column names."""
    names: list[str] = []
    for cell in header:
        kind = next((k for k in _KINDS if re.match(_KINDS[k], cell[:300].lower())), "")
        names.append("" if kind in names else kind)
    if {"time", "date"} & {*names} and {"url", "host"} & {*names}:
        raise ForeignFileError(
            f"{source} has no header; put column names on the first line, or give them with "
            f"--column-names or column_names=. They look like '{','.join(names).rstrip(',')}'; "
            "put 'user' in the position of the column of users"
        )
