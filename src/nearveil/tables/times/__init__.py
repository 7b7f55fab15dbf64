"""The one reader of dates and times, for catalogues and logs alike."""

from nearveil.tables.times.order import find_date_order
from nearveil.tables.times.parse import is_number, join_date_and_time, parse_times
from nearveil.tables.times.spellings import DateOrder, written_parts

__all__ = [
    "DateOrder",
    "find_date_order",
    "is_number",
    "join_date_and_time",
    "parse_times",
    "written_parts",
]
