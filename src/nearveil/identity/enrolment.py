"""Changing a gallery: merge visits into histories, fit the background, train templates."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.bags import DAY, VISIT, Bags, merged
from nearveil.identity.models import Familiarity, Model, Rows
from nearveil.identity.parts import Background, History, Settings, Template, model_of
from nearveil.identity.store import Store
from nearveil.identity.templates import MOST_BACKGROUND_USERS, Contrast
from nearveil.identity.thresholds import Lines, calibrate, own_lines
from nearveil.progress import Progress

_RECENT_VISITS = 50_000  # older ones would weigh almost nothing
_USERS_AT_ONCE = 1000
_LEAST_FAMILIARITY = Lines(accept=0.1, reject=0.03)  # however erratic the owner's own days are


@dataclass(frozen=True)
class Enrolment:
    """What a change to a gallery did."""

    users: int
    """Enrolled in all."""
    trained: int
    background: int
    """The users of the background. With none, each user is judged by their own days."""
    notes: tuple[str, ...]


def add_histories(store: Store, names: Sequence[str], bags: Bags, *, enrol: bool) -> list[str]:
    """Return the users for whom something was new."""
    changed = []
    for number, name in enumerate(names):
        old = store.get("histories", name, History)
        visits = merged(old.visits, bags[number]) if old else bags[number]
        new = History(visits.tobytes(), enrol or bool(old and old.enrolled))
        if new != old:
            store.put("histories", name, new)
            changed.append(name)
    return changed


def retrain(
    store: Store, settings: Settings, changed: Sequence[str], refit: bool, progress: Progress
) -> Enrolment:
    """Train the changed users, or everyone if the background is renewed or can now be made."""
    background, short, fitted = store.get("shared", "background", Background), 0, set()
    able = store.names("histories", longer_than=limits.BACKGROUND_VISITS * VISIT.itemsize)
    if refit or (background is None and len(able) >= limits.BACKGROUND_USERS):
        changed, background = sorted({*changed, *store.names("templates")}), None
        store.delete("shared", "background")
        if len(able) >= limits.BACKGROUND_USERS:
            background, rows = _fit_background(store, settings, able, progress)
            fitted = set(background.users) & set(changed)
            for number, name in enumerate(background.users):
                if name in fitted:
                    store.put("templates", name, _template(_history(store, name), rows, number))

    others = {} if background else {name: _history(store, name)[-_RECENT_VISITS:] for name in able}
    model, waiting = model_of(settings, background, others), [n for n in changed if n not in fitted]
    for start in range(0, len(waiting), _USERS_AT_ONCE):
        names = waiting[start : start + _USERS_AT_ONCE]
        histories = [_history(store, name) for name in names]
        rows = model.train(_recent(histories), names)
        for number, (name, visits) in enumerate(zip(names, histories, strict=True)):
            lines = None if background else _own_lines(model, name, visits, others)
            ready = len(visits) >= limits.ENROLMENT_VISITS and bool(background or lines)
            store.put("templates", name, _template(visits, rows, number, ready, lines))
            short += not ready
        progress("Training templates", start + len(names), len(waiting))

    notes = []
    if short:
        days = "" if background else f" on {limits.OWN_DAYS} days"
        notes.append(
            f"{short:,} users have too little history to be judged; "
            f"each needs {limits.ENROLMENT_VISITS} visits{days}"
        )
    if background and min(len(able), MOST_BACKGROUND_USERS) >= 2 * len(background.users):
        notes.append(f"the background has only {len(background.users)} users; --refit renews it")
    size = len(background.users) if background else 0
    return Enrolment(len(store.names("templates")), len(changed), size, tuple(notes))


def _history(store: Store, name: str) -> NDArray[np.void]:
    return store.require("histories", name, History).visits


def _recent(histories: Sequence[NDArray[np.void]]) -> Bags:
    return Bags.of_each([visits[-_RECENT_VISITS:] for visits in histories])


def _fit_background(
    store: Store, settings: Settings, able: list[str], progress: Progress
) -> tuple[Background, Rows]:
    """Store a new background, and return it with its users' templates."""
    shuffled = sorted(able, key=lambda name: hashlib.sha256(name.encode()).digest())
    names = shuffled[:MOST_BACKGROUND_USERS]
    histories = _recent([_history(store, name) for name in names])
    progress("Fitting the background", 0, 2)
    model, rows = settings.fit(histories, names)
    progress("Fitting the background", 1, 2)
    thresholds = calibrate(settings.fit, histories, names)
    progress("Fitting the background", 2, 2)
    background = Background(names, thresholds, model if isinstance(model, Contrast) else None)
    store.put("shared", "background", background)
    return background, rows


def _own_lines(
    model: Model, name: str, visits: NDArray[np.void], others: dict[str, NDArray[np.void]]
) -> Lines | None:
    lines = own_lines(model, _recent([visits]), name, [v for n, v in others.items() if n != name])
    if lines and isinstance(model, Familiarity):
        floor = _LEAST_FAMILIARITY
        return Lines(max(lines.accept, floor.accept), max(lines.reject, floor.reject))
    return lines


def _template(
    visits: NDArray[np.void], rows: Rows, row: int, ready: bool = True, lines: Lines | None = None
) -> Template:
    entries, seconds = slice(*rows.indptr[row : row + 2]), visits["second"]
    return Template(
        rows.indices[entries].astype("<i4").tobytes(),
        rows.data[entries].astype("<f4").tobytes(),
        visits=len(visits),
        days=1 + int(np.count_nonzero(np.diff(seconds // DAY))),
        first=int(seconds[0]),
        last=int(seconds[-1]),
        ready=ready,
        lines=lines,
    )
