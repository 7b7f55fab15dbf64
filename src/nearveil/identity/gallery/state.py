"""The state of an open gallery, which its threads share: the store, a lock and a cached judge."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from nearveil import limits
from nearveil.errors import InputError
from nearveil.identity.bags import DAY, grouped, hashed
from nearveil.identity.gallery.enrolment import with_baseline
from nearveil.identity.gallery.judge import Judge, JudgedLog
from nearveil.identity.gallery.monitor import Monitor, Tally
from nearveil.identity.gallery.schema import GalleryMethod, Settings
from nearveil.identity.gallery.store import Store
from nearveil.visits.genres import Genres
from nearveil.visits.zones import wall_clock


class State:
    def __init__(self, path: Path, genres: Genres | None, create: bool) -> None:
        self.store, self._given_genres = Store(path, create=create), genres
        self.lock = threading.RLock()
        self._judged: tuple[tuple[int, int], Judge] | None = None

    @cached_property
    def genres(self) -> Genres:
        return self._given_genres or Genres()

    @property
    def columns(self) -> list[str]:
        return ["user", "time", *(name for name in self.genres.columns if name != "title")]

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with self.lock, self.store.reading():
            yield self.store

    @contextmanager
    def writing(self) -> Iterator[Store]:
        with self.lock, self.store.writing():
            yield self.store

    @contextmanager
    def judging(self) -> Iterator[Judge]:
        with self.reading():
            yield self.judge()

    def settings(self) -> Settings:
        if (settings := self.store.get("shared", "settings", Settings)) is None:
            raise InputError(f"{self.store.path} is empty; enrol a log first")
        return settings

    def settle(
        self, zone: str, method: GalleryMethod | None, matcher: dict[str, int | float]
    ) -> Settings:
        """Store the settings of a first enrolment, or check a later one against them."""
        if method not in (None, *get_args(GalleryMethod)):
            raise InputError(f"method is {method!r}; choose {', '.join(get_args(GalleryMethod))}")
        settings = self.store.get("shared", "settings", Settings)
        if settings is None:
            method = method or "templates"
            if matcher and method not in ("mch", "bins"):
                raise InputError(f"{min(matcher)} is a setting of the methods mch and bins only")
            genres = ("", 0)
            if method != "templates":
                genres = self.genres.fingerprint, len(self.genres.names)
            settings = Settings(method, os.urandom(16), zone, *genres, matcher)
            self.store.put("shared", "settings", settings)
        elif method not in (None, settings.method) or matcher not in ({}, settings.matcher):
            raise InputError(
                f"the gallery was made for the method {settings.method} with other settings; "
                "leave them out, or enrol into a new gallery"
            )
        return settings

    def judge(self) -> Judge:
        """Return the judge, which is cached until a model changes. Call it in a transaction."""
        version = self.store.version()
        if self._judged is None or self._judged[0] != version:
            self._judged = version, Judge(self.store, self.settings())
        return self._judged[1]

    def drop_judge(self) -> None:
        self._judged = None

    def monitor(self, tally: Tally) -> Monitor:
        """Return a monitor, after calibrating a gallery of format 1. Call it while writing."""
        background = self.judge().background
        if background and background.thresholds.baseline is None:
            calibrated = with_baseline(self.store, self.settings(), background)
            self.store.put("shared", "background", calibrated)
        return Monitor(self.store, self.judge(), tally)

    def bagged(self, table: pl.DataFrame, zone: str, *, hosts: bool = True) -> JudgedLog:
        """Turn a table of visits that was read in `zone` into one bag for each user."""
        settings = self.settings()
        if not _keeps_time(table["time"], zone, settings.timezone):
            raise InputError(
                f"the visits were read in the zone {zone} and the gallery's hours are in "
                f"{settings.timezone}; read them in that zone, or leave out --timezone or timezone="
            )
        if settings.genres and settings.genres != self.genres.fingerprint:
            raise InputError(
                "the gallery was made with another genre set; give the same genre rules and tables "
                "as at enrolment, or enrol into a new gallery"
            )
        genres = self.genres.numbers(table.drop("title", strict=False)) if settings.genres else None
        hashes, users = hashed(table, settings.salt, genres), table["user"]
        names, bags, order = grouped(hashes, users)
        if renames := self.judge().spellings.renames(names):
            names, bags, order = grouped(hashes, users.cast(str).replace(renames))
        return JudgedLog(
            names, bags, table["host"].to_numpy()[order] if hosts else np.empty(0, object)
        )


def without_future(table: pl.DataFrame) -> pl.DataFrame:
    """Drop visits that are dated far in the future.

    One such visit in a history would make every real visit too old to judge.
    """
    is_possible = table["time"].dt.epoch("s") <= time.time() + limits.FUTURE_DAYS * DAY
    return table if is_possible.all() else table.filter(is_possible)


def future_note(count: int) -> str:
    return (
        f"skipped the visits that are dated over {limits.FUTURE_DAYS} days ahead of this "
        f"machine's clock, {count:,} in all"
    )


def _keeps_time(times: pl.Series, given: str, zone: str) -> bool:
    """Whether two zones' clocks agree at all these times. One zone may have several names."""
    if given == zone:
        return True
    instants = times.dt.replace_time_zone(given, ambiguous="earliest", non_existent="null")
    return bool((wall_clock(instants.dt.convert_time_zone("UTC"), zone) == times).all())
