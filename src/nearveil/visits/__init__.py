"""Reads browser histories, proxy logs and tables into one table of visits.

visits = read_visits("access.log", timezone="Europe/Paris")
for batch in scan_visits("logs/", columns=["user", "time", "host"]): ...
"""

from nearveil.visits.export import write_visits
from nearveil.visits.options import COLUMNS, LogOptions
from nearveil.visits.stream import Visits, VisitStream, read_visits, scan_visits
from nearveil.visits.summary import Summary

__all__ = [
    "COLUMNS",
    "LogOptions",
    "Summary",
    "VisitStream",
    "Visits",
    "read_visits",
    "scan_visits",
    "write_visits",
]
