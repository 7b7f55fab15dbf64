"""Changing a gallery: merge visits into histories, fit the background, train templates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.background import Histories, candidates, fit, history, is_outgrown, recent
from nearveil.identity.bags import Bags, day_count, merged
from nearveil.identity.models import Familiarity, Model, Rows
from nearveil.identity.parts import Background, History, Settings, Template, model_of
from nearveil.identity.store import Store
from nearveil.identity.templates import MOST_BACKGROUND_USERS
from nearveil.identity.thresholds import Lines, own_lines
from nearveil.progress import Progress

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


def enrol_histories(store: Store, names: Sequence[str], bags: Bags) -> list[str]:
    """Add to these users' histories, and return those for whom something was new."""
    return [name for number, name in enumerate(names) if _add(store, name, bags[number], True)]


def add_bystanders(store: Store, names: Sequence[str], bags: Bags) -> bool:
    """Add people who only serve as background, and tell whether anything was new."""
    return sum(_add(store, name, bags[number], False) for number, name in enumerate(names)) > 0


def retrain(
    store: Store, settings: Settings, changed: Sequence[str], refit: bool, progress: Progress
) -> Enrolment:
    """Train the changed users, or everyone if there is no background or it has to be renewed."""
    background, notes = store.get("shared", "background", Background), []
    if background and changed and not refit and is_outgrown(store, background):
        refit = True
        notes.append("the histories had outgrown the background, so it was fitted again")
    people, fitted = {}, set()
    if refit or (changed and background is None):
        changed, people = sorted({*changed, *store.sizes("templates")}), candidates(store)
        background = None
        store.delete("shared", "background")
        if len(people) >= limits.BACKGROUND_USERS:
            background, rows = fit(settings, people, progress)
            store.put("shared", "background", background)
            fitted = people.keys() & changed
            for number, (name, visits) in enumerate(people.items()):
                if name in fitted:
                    store.put("templates", name, _template(visits, rows, number))
        else:
            notes.append(
                f"a background needs {limits.BACKGROUND_USERS} people with "
                f"{limits.BACKGROUND_VISITS} visits on {limits.BACKGROUND_DAYS} days or more, and "
                f"the gallery has {len(people)}; --background adds some"
            )

    waiting = [name for name in changed if name not in fitted]
    if short := _train(store, settings, background, people, waiting, progress):
        days = "" if background else f" on {limits.OWN_DAYS} days"
        notes.append(
            f"{short:,} users have too little history to be judged; "
            f"each needs {limits.ENROLMENT_VISITS} visits{days}"
        )
    users, size = len(store.sizes("templates")), len(background.users) if background else 0
    if 0 < 2 * size <= min(users, MOST_BACKGROUND_USERS):
        notes.append(f"the background has only {size} users; --refit draws it again")
    return Enrolment(users, len(changed), size, tuple(notes))


def _add(store: Store, name: str, visits: NDArray[np.void], enrolled: bool) -> bool:
    """A name in another log may be another person's, so the two roles never share a history."""
    old = store.get("histories", name, History)
    if old and old.enrolled and not enrolled:
        return False
    is_same = old and old.enrolled == enrolled
    new = History((merged(old.visits, visits) if old and is_same else visits).tobytes(), enrolled)
    if new != old:
        store.put("histories", name, new)
    return new != old


def _train(
    store: Store,
    settings: Settings,
    background: Background | None,
    people: Histories,
    names: Sequence[str],
    progress: Progress,
) -> int:
    """Store these users' templates, and return how many have too little history."""
    model, short = model_of(settings, background, people), 0
    for start in range(0, len(names), _USERS_AT_ONCE):
        histories = {name: history(store, name) for name in names[start : start + _USERS_AT_ONCE]}
        rows = model.train(recent(histories.values()), list(histories))
        for number, (name, visits) in enumerate(histories.items()):
            lines = None if background else _own_lines(model, name, visits, people)
            ready = len(visits) >= limits.ENROLMENT_VISITS and bool(background or lines)
            store.put("templates", name, _template(visits, rows, number, ready, lines))
            short += not ready
        progress("Training templates", start + len(histories), len(names))
    return short


def _own_lines(
    model: Model, name: str, visits: NDArray[np.void], people: Histories
) -> Lines | None:
    lines = own_lines(model, recent([visits]), name, [v for n, v in people.items() if n != name])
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
        days=day_count(visits),
        first=int(seconds[0]),
        last=int(seconds[-1]),
        ready=ready,
        lines=lines,
    )
