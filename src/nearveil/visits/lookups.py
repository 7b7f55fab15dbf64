"""Decides which DNS lookups count as visits.

Only lookups of a site's address count, and a burst of them counts once. A browser asks for a name's
A, AAAA and HTTPS records together, and asks again if an answer is slow.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

_BURST_MICROSECONDS = 2_000_000
_REMEMBERED_LOOKUPS = 100_000
_REMEMBERED_MICROSECONDS = 10_000_000
"""How long a lookup is remembered. It exceeds a burst, since logs are a little out of order."""
_NO_SITE = r"^[^.]*$|(?:^|\.)_|\.(?:arpa|local|localdomain)$"
"""Matches NetBIOS names, services, reverse lookups and multicast DNS."""
_ADDRESS_TYPE = r"(?i)\b(?:a|aaaa|cname|svcb|https|any|(?:type)?(?:1|5|28|64|65|255))\b|^[-*]?$"
_NONE = pl.DataFrame(schema={"key": pl.UInt64, "at": pl.Int64})

Item = TypeVar("Item")


def is_no_site(records: pl.DataFrame) -> pl.Expr:
    """Mark the lookups that a browser would not make in order to load a page."""
    odd = pl.col("host").str.contains(_NO_SITE)
    if "query_type" in records:
        types = records["query_type"].unique()
        others = types.filter(~types.str.contains(_ADDRESS_TYPE))
        odd |= pl.col("query_type").is_in(others.implode())
    return pl.col("lookup") & odd


@dataclass(frozen=True)
class Relay:
    """Hands a batch's last lookups to the next batch, which another thread may be cleaning."""

    earlier: "Future[pl.DataFrame]"
    own: "Future[pl.DataFrame]"

    def repeats(self, lookups: pl.DataFrame) -> pl.Series:
        """Return the `row` of each lookup that repeats another's `key` close to its time, `at`."""
        at, row = pl.col("at"), pl.col("row")
        both = pl.concat([self.earlier.result(), lookups], how="diagonal")
        is_recent = (at - at.last()).abs() <= _REMEMBERED_MICROSECONDS
        self.own.set_result(both.filter(is_recent).select(_NONE.columns).tail(_REMEMBERED_LOOKUPS))

        def is_near(step: int) -> pl.Expr:
            is_same = pl.col("key") == pl.col("key").shift(step)
            return is_same & ((at - at.shift(step)).abs() <= _BURST_MICROSECONDS)

        is_repeat = is_near(1) | (is_near(-1) & row.shift(-1).is_null())
        return both[_by_key_and_time(both)].filter(is_repeat)["row"].drop_nulls()

    def close(self) -> None:
        if not self.own.done():
            self.own.set_result(_NONE)


def _by_key_and_time(lookups: pl.DataFrame) -> NDArray[np.intp]:
    """Return the order of a stable sort by `key` and `at`. This is faster than Polars' sort."""
    order = lookups["at"].to_numpy().argsort(kind="stable")
    keys = lookups["key"].to_numpy()[order]
    # Plain numbers sort fastest, so each key carries its place in its low bits.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    places = (np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64)) & low).astype(np.intp)
    # Keys that differ only in those bits are still mixed. Sorting what is nearly sorted is quick.
    return order[places[keys[places].argsort(kind="stable")]]


def with_relays(batches: Iterable[Item]) -> Iterator[tuple[Item, Relay]]:
    """Pair each batch with a relay that links it to the batch before."""
    earlier: Future[pl.DataFrame] = Future()
    earlier.set_result(_NONE)
    for batch in batches:
        relay = Relay(earlier, Future())
        yield batch, relay
        earlier = relay.own
