"""Choosing the people whom users are contrasted with, fitting them, and knowing when to again."""

import hashlib
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.bags import VISIT, Bags, day_count
from nearveil.identity.models import Rows
from nearveil.identity.parts import Background, History, Settings
from nearveil.identity.store import Store
from nearveil.identity.templates import MOST_BACKGROUND_USERS, Contrast
from nearveil.identity.thresholds import calibrate
from nearveil.progress import Progress
from nearveil.work import Mapper

Histories = dict[str, NDArray[np.void]]

_RECENT_VISITS = 50_000  # older ones would weigh almost nothing
_SETTLED_DAYS = 14


def history(store: Store, name: str) -> NDArray[np.void]:
    return store.require("histories", name, History).visits


def recent(histories: Iterable[NDArray[np.void]]) -> Bags:
    return Bags.of_each([visits[-_RECENT_VISITS:] for visits in histories])


def candidates(store: Store) -> Histories:
    """A sample of the people with enough history. One day's later visits would flatter a model."""
    sizes = store.sizes("histories")
    names = [name for name in sizes if sizes[name] > limits.BACKGROUND_VISITS * VISIT.itemsize]
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    able = (
        (name, visits)
        for name in names
        if len(visits := history(store, name)) >= limits.BACKGROUND_VISITS
        and day_count(visits) >= limits.BACKGROUND_DAYS
    )
    return dict(islice(able, MOST_BACKGROUND_USERS))


def is_outgrown(store: Store, background: Background) -> bool:
    """Thresholds hold for templates like those they were set on, and young ones change fastest."""
    sizes = store.sizes("histories")
    visits = sum(sizes.get(name, 0) for name in background.users) / VISIT.itemsize
    is_young = background.days < _SETTLED_DAYS * len(background.users)
    return visits >= background.visits * (1.5 if is_young else 2.5)


def fit(
    settings: Settings, people: Histories, progress: Progress, mapper: Mapper
) -> tuple[Background, Rows]:
    """Return a new background, and its users' templates."""
    histories, names = recent(people.values()), list(people)
    progress("Fitting the background", 0, 2)
    model, rows = settings.fit(histories, names)
    progress("Fitting the background", 1, 2)
    thresholds = calibrate(settings.fit, histories, names, mapper)
    progress("Fitting the background", 2, 2)
    visits, days = (sum(map(measure, people.values())) for measure in (len, day_count))
    contrast = model if isinstance(model, Contrast) else None
    return Background(names, visits, days, thresholds, contrast), rows
