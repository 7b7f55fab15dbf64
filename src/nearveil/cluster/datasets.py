"""`map` over batches of a log, on Ray Data. Enrolling trains its templates with it."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray

from nearveil.cluster.connection import RELEASE, check_release, connected
from nearveil.core.work import Mapper

_WINDOW_BYTES = 256 << 20


@contextmanager
def mapping(address: str) -> Iterator[Mapper]:
    """Yield a `map` that keeps its order, and holds only a window of its items at a time."""
    with connected(address):
        from ray.data import DataContext  # takes seconds, so a wrong address is refused first

        context = DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        context.issue_detectors_config.detectors = []  # they ask the dashboard, which may be off
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        yield _map


def _map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for rows in _windows(items):
        batches = ray.data.from_items(rows, override_num_blocks=len(rows))
        for row in batches.map(partial(_apply, RELEASE, function)).iter_rows():
            yield pickle.loads(row["batch"])


def _windows(items: Iterable[Any]) -> Iterator[list[dict[str, bytes]]]:
    """A dataset takes all its rows at once, and a gallery may be larger than memory."""
    rows, size = [], 0
    for item in items:
        rows.append({"batch": pickle.dumps(item)})
        size += len(rows[-1]["batch"])
        if size >= _WINDOW_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _apply(release: str, function: Callable[[Any], Any], row: dict[str, Any]) -> dict[str, bytes]:
    check_release(release)
    return {"batch": pickle.dumps(function(pickle.loads(row["batch"])))}
